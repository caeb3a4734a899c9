//! Each role's whole path through the console, in headless Chromium.

mod chromium;
mod operator;
mod planner;
mod serving;
mod tab;
mod tenant;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions};

use crate::support::Fleet;

/// If it became markup, there would be a second image beside the logo, or a link.
const MARKUP: &str = "<img src=x onerror=alert(1)><a href=//example.org>a</a>";

/// For a past, or a size, that a test cannot live through.
fn write_to_store(fleet: &Fleet, statement: String) {
    let store = SqliteConnectOptions::new().filename(fleet.dir.join("fleet-manager/fleet.db"));
    let writing = async { sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut store.connect().await?).await };
    tokio::runtime::Runtime::new().unwrap().block_on(writing).unwrap();
}

#[track_caller]
fn assert_stays_text(tab: &tab::Tab, selector: &str) {
    tab.wait_in(selector, MARKUP);
    assert_eq!(tab.run("return document.querySelectorAll('img, a[href*=example]').length"), 1);
}
