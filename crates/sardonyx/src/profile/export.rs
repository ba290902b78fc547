//! A profile as JSON, as a trace and as a page.

use serde_json::{Value, json};

use super::Profile;

/// The version of the JSON form. It rises when a field goes or changes its meaning.
const VERSION: u32 = 1;

impl Profile {
    /// Every field, and a `version`, as a JSON object.
    pub fn to_json(&self) -> String {
        let mut value = json!(self);
        value["version"] = VERSION.into();
        value["busy_threads"] = self.busy_threads().into();
        value.to_string()
    }

    /// The run in Chrome's trace event format, which Perfetto opens.
    pub fn to_trace(&self) -> String {
        let micros = |nanos: u64| nanos as f64 / 1e3;
        let slice = |name: &str, category: &str, thread: usize, start, length, args: Value| {
            json!({"name": name, "cat": category, "ph": "X", "pid": 1, "tid": thread + 1,
                   "ts": micros(start), "dur": micros(length), "args": args})
        };
        let mut events: Vec<Value> = (0..self.threads)
            .map(|thread| {
                let name = if thread == 0 { "caller".to_owned() } else { format!("worker {thread}") };
                json!({"name": "thread_name", "ph": "M", "pid": 1, "tid": thread + 1, "args": {"name": name}})
            })
            .collect();
        for call in &self.calls {
            let node = &self.nodes[call.node];
            let args = json!({"operator": node.operator, "kernel": node.kernel, "shapes": node.shapes()});
            events.push(slice(&node.name, "node", 0, call.start_ns, call.wall_time_ns, args));
            events.push(json!({"name": "working memory", "ph": "C", "pid": 1, "ts": micros(call.start_ns),
                               "args": {"bytes": call.working_bytes}}));
        }
        for region in self.divided_regions() {
            events.push(slice(
                region.label,
                "region",
                0,
                region.start_ns,
                region.wall_time_ns,
                json!(region),
            ));
        }
        for span in self.thread_spans.iter().filter(|span| span.thread > 0) {
            let name = span.node.and_then(|node| self.nodes.get(node as usize)).map_or("", |node| &node.name);
            events.push(slice(name, "work", span.thread, span.start_ns, span.wall_time_ns, json!({})));
        }
        json!({"traceEvents": events, "displayTimeUnit": "ns"}).to_string()
    }

    /// One self-contained page: a timeline by thread, memory over time, a roofline plot and a sortable table.
    pub fn to_html(&self) -> String {
        // Without a `<`, no name can end the element that holds the data.
        let data = self.to_json().replace('<', "\\u003c");
        include_str!("page.html").replace("/*SCRIPT*/", include_str!("page.js")).replace("/*DATA*/", &data)
    }
}
