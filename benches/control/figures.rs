//! What was measured, and what went wrong. A missed target is a figure, and no failure.

use std::time::Duration;

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Figures {
    rows: Vec<[String; 3]>,
    pub routes: Vec<[String; 6]>,
    faults: Vec<String>,
}

impl Figures {
    pub fn add(&mut self, name: &str, measured: String) {
        self.push([name.into(), measured, String::new()]);
    }

    pub fn against(&mut self, name: &str, measured: String, target: &str, is_met: bool) {
        self.push([name.into(), measured, format!("{target}: {}", if is_met { "met" } else { "**missed**" })]);
    }

    fn push(&mut self, row: [String; 3]) {
        println!("  {}: {}", row[0], row[1]);
        self.rows.push(row);
    }

    /// The run goes on, and fails at its end.
    pub fn expect_none(&mut self, what: &str, causes: impl IntoIterator<Item = String>) {
        let mut causes = causes.into_iter();
        if let Some(first) = causes.next() {
            let fault = format!("{} {what}; the first: {first}", causes.count() + 1);
            println!("  FAULT: {fault}");
            self.faults.push(fault);
        }
    }

    /// As Markdown, which the docs take as it is.
    pub fn print(&self) {
        print_table(["figure", "measured", "target"], &self.rows);
        print_table(["route", "requests", "p50", "p99", "max", "errors"], &self.routes);
    }

    pub fn verdict(self) -> Result<()> {
        ensure!(self.faults.is_empty(), "{}", self.faults.join("\n"));
        Ok(())
    }
}

fn print_table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: &[[String; COLUMNS]]) {
    if !rows.is_empty() {
        println!("\n| {} |\n|{}", header.join(" | "), "---|".repeat(COLUMNS));
        rows.iter().for_each(|row| println!("| {} |", row.join(" | ")));
    }
}

pub fn millis(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}
