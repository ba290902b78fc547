//! Matching the columns of a table to a model's inputs.

mod cells;

use clap::Args;
use sardonyx::model::ValueInfo;
use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::{bail, ensure, error, quoted, unknown_name};
use serde_json::Value;

use super::Reader;
use super::fit::{dtype_of, sizes_of};
use super::rows::{Cell, Table};
use crate::tensors::{Named, json};

/// How to read CSV files and JSON records.
#[derive(Args)]
pub struct TableOptions {
    /// The columns that make up an input of several features, in its order [default: all]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', help_heading = "Tables")]
    columns: Vec<String>,
    /// Read 1,5 as one and a half
    #[arg(long, help_heading = "Tables")]
    decimal_comma: bool,
}

/// The elements that one row gives an input, if the model says.
fn row_len(input: &ValueInfo) -> Option<usize> {
    let sizes = sizes_of(input)?;
    sizes.iter().skip(1).try_fold(1usize, |all, size| all.checked_mul((*size)?))
}

/// A name without the case, spaces and punctuation that converters and people change.
fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The column called `name`, exactly or else loosely.
fn find(header: &[&str], name: &str) -> Result<Option<usize>> {
    let (exactly, loose) = (|own: &str| own == name, loosely(name));
    for is_match in [&exactly as &dyn Fn(&str) -> bool, &|own| !loose.is_empty() && loosely(own) == loose] {
        match Vec::from_iter((0..header.len()).filter(|&at| is_match(header[at])))[..] {
            [] => {}
            [only] => return Ok(Some(only)),
            [a, b, ..] => bail!(InvalidInput, "columns {} and {} are both called `{name}`", a + 1, b + 1),
        }
    }
    Ok(None)
}

/// The column of an input's name, or those that number its elements, such as `x[0]` and `x[1]`.
fn columns_of(header: &[&str], input: &ValueInfo) -> Result<Vec<usize>> {
    if let Some(column) = find(header, &input.name)? {
        return Ok(vec![column]);
    }
    let number = |name: &str| {
        name.strip_prefix(&*input.name)?.trim_matches(['[', ']', '_', '.']).parse::<usize>().ok()
    };
    let mut numbered =
        Vec::from_iter(header.iter().enumerate().filter_map(|(at, name)| Some((number(name)?, at))));
    numbered.sort_unstable();
    let is_whole = row_len(input).is_none_or(|len| len == numbered.len());
    Ok(numbered.into_iter().filter(|_| is_whole).map(|(_, at)| at).collect())
}

impl Reader<'_> {
    /// A tensor for each input that the table has columns for, or only for the input that is `named`.
    pub(super) fn columns(&self, table: Table, named: Option<&ValueInfo>) -> Result<Named> {
        let (options, inputs) =
            (&self.sources.table, named.map_or_else(|| self.unnamed_inputs(), |input| vec![input]));
        let text = |column| if let Cell::Text(text) = table.cell(0, column) { text.trim() } else { "" };
        let first = Vec::from_iter((0..table.width()).map(text));
        let mut matched = inputs
            .iter()
            .map(|&input| Ok((input, columns_of(&first, input)?)))
            .collect::<Result<Vec<_>>>()?;
        let mut has_header = true;
        if let [(input, columns)] = &mut matched[..]
            && (columns.is_empty() || !options.columns.is_empty())
        {
            has_header = !options.columns.is_empty() || self.is_header(&table, &first, input);
            *columns = self.features(&first, has_header, input)?;
        }
        let lacking = Vec::from_iter(
            matched.iter().filter(|(_, own)| own.is_empty()).map(|(input, _)| input.name.as_str()),
        );
        // Another file may have the rest.
        let may_lack = lacking.len() < matched.len()
            && self.sources.arguments.iter().filter(|own| super::split(own).0.is_none()).count() > 1;
        if let (Some(name), false) = (lacking.first(), may_lack) {
            let error = error!(InvalidInput, "there is no column for input `{name}`");
            return Err(error.with_note(format!(
                "the names that the table starts with are {}",
                quoted(first.iter().copied().take(30))
            )));
        }
        matched.retain(|(_, columns)| !columns.is_empty());
        let is_unused =
            |at: &usize| !first[*at].is_empty() && matched.iter().all(|(_, own)| !own.contains(at));
        let unused = Vec::from_iter((0..first.len()).filter(is_unused).map(|at| first[at]));
        if !unused.is_empty() {
            self.note(format_args!("columns that are not used: {}", quoted(unused.into_iter().take(30))));
        }
        let rows = self.data_rows(&table, has_header)?;
        let label = |column: usize| {
            if has_header { format!("`{}`", first[column]) } else { (column + 1).to_string() }
        };
        let tensor = |(input, columns): &(&ValueInfo, Vec<usize>)| {
            Ok((input.name.to_string(), self.gathered(&table, rows.clone(), columns, input, &label)?))
        };
        matched.iter().map(tensor).collect()
    }

    /// Whether the first row is names, for a table that is all one input.
    fn is_header(&self, table: &Table, first: &[&str], input: &ValueInfo) -> bool {
        let is_number =
            |text: &&str| cells::float(Cell::Text(text), self.sources.table.decimal_comma).is_ok();
        // pandas numbers the columns of an array from 0, after an empty name for its index.
        let numbered = first.strip_prefix(&[""]).unwrap_or(first);
        let is_numbered = numbered.len() > 2
            && numbered.iter().zip(0..).all(|(name, at)| *name == at.to_string())
            && table.len() > 1;
        let has_names = dtype_of(input) == Some(DType::String)
            || !first.iter().any(|text| !text.is_empty() && is_number(text));
        let is_header = matches!(table, Table::Records(..))
            || is_numbered
            || (has_names && first.iter().any(|text| !text.is_empty()));
        match (is_header, is_numbered || dtype_of(input) == Some(DType::String)) {
            (false, _) => self.note("the first row has numbers, so it is taken as data"),
            (true, true) => self.note("the first row is taken as the names of the columns"),
            (true, false) => {}
        }
        is_header
    }

    /// The columns of an input that takes several.
    fn features(&self, header: &[&str], has_header: bool, input: &ValueInfo) -> Result<Vec<usize>> {
        let (name, chosen) = (&input.name, &self.sources.table.columns);
        let position = |name: &String| {
            find(header, name.trim())?.ok_or_else(|| unknown_name("column", name, header.iter().copied()))
        };
        let mut columns = chosen.iter().map(position).collect::<Result<Vec<_>>>()?;
        if chosen.is_empty() {
            // An index that pandas wrote has no name, and neither has what follows a separator at the end.
            columns.extend((0..header.len()).filter(|&at| !has_header || !header[at].is_empty()));
        }
        let (count, listed) = (columns.len(), quoted(columns.iter().map(|&at| header[at]).take(30)));
        let is_flat = count == 1 || sizes_of(input).is_some_and(|sizes| sizes.len() == 1);
        if let Some(len) = row_len(input).filter(|&len| len != count && !is_flat) {
            let error = error!(
                InvalidInput,
                "input `{name}` takes {len} values a row, but there are {count} columns"
            );
            return Err(if has_header {
                error.with_note(format!("choose among {listed} with --columns"))
            } else {
                error
            });
        }
        if has_header && chosen.is_empty() {
            self.note(format_args!("input `{name}` takes the columns in their order: {listed}"));
        }
        Ok(columns)
    }

    /// The rows after any header, without the empty ones that spreadsheets leave at the end.
    fn data_rows(&self, table: &Table, has_header: bool) -> Result<std::ops::Range<usize>> {
        let is_blank = |&row: &usize| {
            let mut cells = (0..table.width()).map(|column| table.cell(row, column));
            table.width() > 1
                && matches!(table, Table::Csv(_))
                && cells.all(|cell| matches!(cell, Cell::Text(text) if text.trim().is_empty()))
        };
        let start = usize::from(has_header);
        let end = (start..table.len()).rfind(|row| !is_blank(row)).map_or(start, |last| last + 1);
        ensure!(start < end, InvalidInput, "the table has the names of its columns, but no rows");
        if end < table.len() {
            self.note(format_args!("the empty rows from {} on are left out", table.place(end)));
        }
        if let Some(row) = (start..end).find(is_blank) {
            self.note(format_args!("{} is empty, so all its values are missing", table.place(row)));
        }
        Ok(start..end)
    }

    fn gathered(
        &self,
        table: &Table,
        rows: std::ops::Range<usize>,
        columns: &[usize],
        input: &ValueInfo,
        label: &dyn Fn(usize) -> String,
    ) -> Result<Tensor> {
        if let (&[column], Cell::Json(Value::Array(_))) = (columns, table.cell(rows.start, columns[0])) {
            let lists = rows.clone().map(|row| {
                if let Cell::Json(list) = table.cell(row, column) { list.clone() } else { Value::Null }
            });
            let lists = Value::from_iter(lists);
            let len = |row: usize| lists[row - rows.start].as_array().map(Vec::len);
            let ragged = rows.clone().find(|&row| len(row) != len(rows.start));
            let place = ragged.map_or(String::new(), |row| format!("{}, ", table.place(row)));
            let tensor = json::to_tensor(&lists)
                .map_err(|error| error.while_doing(format_args!("{place}column {}", label(column))))?;
            return self.converted(input, tensor, true);
        }
        let places = rows.clone().flat_map(|row| columns.iter().map(move |&column| (row, column)));
        let all = places.map(|(row, column)| {
            (table.cell(row, column), move || format!("{}, column {}", table.place(row), label(column)))
        });
        let (flat, missing) =
            cells::to_tensor(all, dtype_of(input).unwrap_or(DType::F32), self.sources.table.decimal_comma)?;
        if missing > 0 {
            self.note(format_args!(
                "missing values of input `{}`, which are given as NaN: {missing}",
                input.name
            ));
        }
        let (sizes, len) = (sizes_of(input).unwrap_or(vec![None; 2]), flat.len());
        let mut shape = match sizes.len() {
            0 if len == 1 => Vec::new(),
            0 | 1 if columns.len() == 1 || rows.len() == 1 => vec![len],
            _ => [Some(rows.len())]
                .into_iter()
                .chain(sizes.iter().skip(1).copied())
                .map(|size| size.unwrap_or(1))
                .collect(),
        };
        // What the fixed axes leave goes to the last open one.
        let open = (1..shape.len()).rfind(|&axis| sizes[axis].is_none());
        open.inspect(|&axis| shape[axis] = len / shape.iter().product::<usize>().max(1));
        let misfit = |_| {
            error!(InvalidInput, "{} rows of {} columns do not fit input {input}", rows.len(), columns.len())
        };
        flat.reshaped(&shape).map_err(misfit)
    }
}
