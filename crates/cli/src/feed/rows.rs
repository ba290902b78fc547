//! Tables from CSV and from JSON records.

use std::collections::HashMap;

use csv::{ErrorKind, Position, ReaderBuilder, StringRecord};
use sardonyx::Result;
use sardonyx_ir::{bail, ensure, error};
use sardonyx_tensor::try_claim;
use serde_json::Value;

/// The most cells in a table.
const MOST_CELLS: usize = 1 << 26;

/// Rows of equal length. The first may be a header.
pub enum Table {
    Csv(Vec<StringRecord>),
    /// The keys, and for each record its values in their order.
    Records(Vec<String>, Vec<Vec<Value>>),
}

/// One entry of a table.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Text(&'a str),
    Json(&'a Value),
}

impl Table {
    pub fn width(&self) -> usize {
        match self {
            Self::Csv(rows) => rows[0].len(),
            Self::Records(keys, _) => keys.len(),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Csv(rows) => rows.len(),
            Self::Records(_, rows) => rows.len() + 1,
        }
    }

    pub fn cell(&self, row: usize, column: usize) -> Cell<'_> {
        match (self, row) {
            (Self::Csv(rows), _) => Cell::Text(&rows[row][column]),
            (Self::Records(keys, _), 0) => Cell::Text(&keys[column]),
            (Self::Records(_, rows), _) => match rows[row - 1].get(column).unwrap_or(&Value::Null) {
                Value::String(text) => Cell::Text(text),
                other => Cell::Json(other),
            },
        }
    }

    /// Where a row is in the file, as an editor or a spreadsheet counts.
    pub fn place(&self, row: usize) -> String {
        match self {
            Self::Csv(rows) => place(&rows[row]),
            Self::Records(..) => format!("record {row}"),
        }
    }
}

fn place(record: &StringRecord) -> String {
    format!("row {}", line(record))
}

fn line(record: &StringRecord) -> u64 {
    record.position().map_or(0, Position::line)
}

/// The reader gives the place where it began to look for a row, which is before any ends of lines that it skipped.
fn located(data: &[u8], start: &Position) -> Position {
    let rest = data.get(start.byte() as usize..).unwrap_or_default();
    let skipped = rest.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).filter(|&&byte| byte == b'\n');
    start.clone().set_line((start.line() + skipped.count() as u64).max(start.record() + 1)).clone()
}

/// Cells are divided by whichever of comma, semicolon, tab and bar gives the first row most.
pub fn of_csv(data: &[u8]) -> Result<Table> {
    let reader = |delimiter: u8| {
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(data)
    };
    // A decimal comma divides a row too, so on a tie the others win.
    let first_width = |&delimiter: &u8| {
        reader(delimiter).byte_records().next().and_then(Result::ok).map_or(0, |row| row.len())
    };
    let delimiter =
        [b',', b'|', b';', b'\t'].into_iter().filter(|own| first_width(own) > 1).max_by_key(first_width);
    let mut rows = Vec::<StringRecord>::new();
    try_claim(8 * data.len())?;
    for row in reader(delimiter.unwrap_or(b',')).into_records() {
        let mut row = row.map_err(|cause| match cause.kind() {
            ErrorKind::Utf8 { pos, .. } => {
                error!(
                    Format,
                    "row {} is not UTF-8: save the file as CSV UTF-8",
                    pos.as_ref().map_or(1, |at| located(data, at).line())
                )
            }
            _ => error!(Format, "not CSV: {cause}"),
        })?;
        row.set_position(row.position().map(|at| located(data, at)));
        // In a table of one column, an empty line is an empty cell.
        if let Some(last) = rows.last().filter(|last| last.len() == 1) {
            for empty in line(last) + 1 + last[0].matches('\n').count() as u64..line(&row) {
                let mut cell = StringRecord::from(vec![""]);
                cell.set_position(Some(Position::new().set_line(empty).clone()));
                ensure!(rows.len() < MOST_CELLS, Limit, "the table passes the limit of {MOST_CELLS} cells");
                sardonyx_tensor::claim(256);
                rows.push(cell);
            }
        }
        ensure!(
            !row.as_slice().contains('\0'),
            Format,
            "{} is not UTF-8 text: save the file as CSV UTF-8",
            place(&row)
        );
        if let Some(first) = rows.first().filter(|first| first.len() != row.len()) {
            if row.as_slice().trim().is_empty() {
                continue;
            }
            let error = error!(
                Format,
                "{} has {} cells, but {} has {}",
                place(&row),
                row.len(),
                place(first),
                first.len()
            );
            return Err(error.with_note("the file must be one table, with no title, comments or totals, and with quotes around cells that hold the separator"));
        }
        ensure!(
            (rows.len() + 1) * row.len() <= MOST_CELLS,
            Limit,
            "at {}, the table passes the limit of {MOST_CELLS} cells",
            place(&row)
        );
        sardonyx_tensor::claim(256 + 8 * row.len());
        rows.push(row);
    }
    ensure!(!rows.is_empty(), Format, "the file is empty");
    // If the first row has a space after each separator, such spaces belong to no value.
    if rows[0].len() > 1 && rows[0].iter().skip(1).all(|cell| cell.starts_with(' ')) {
        for row in &mut rows {
            let position = row.position().cloned();
            row.trim();
            row.set_position(position);
        }
    }
    Ok(Table::Csv(rows))
}

/// A key that a record lacks is a missing value.
pub fn of_records(records: Vec<Value>) -> Result<Table> {
    let (mut columns, mut rows) = (HashMap::new(), Vec::new());
    for (number, record) in (1..).zip(records) {
        let Value::Object(fields) = record else {
            bail!(InvalidInput, "record {number} is not an object, as the first one is")
        };
        let mut row = vec![Value::Null; columns.len()];
        for (key, value) in fields {
            let count = columns.len();
            match *columns.entry(key).or_insert(count) {
                known if known < count => row[known] = value,
                _ => row.push(value),
            }
        }
        ensure!(
            number * columns.len() <= MOST_CELLS,
            Limit,
            "at record {number}, the table passes the limit of {MOST_CELLS} cells"
        );
        sardonyx_tensor::claim(size_of_val(&row[..]));
        rows.push(row);
    }
    let mut keys = Vec::from_iter(columns);
    keys.sort_by_key(|(_, column)| *column);
    Ok(Table::Records(keys.into_iter().map(|(key, _)| key).collect(), rows))
}
