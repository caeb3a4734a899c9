//! The console's fleet page, in headless Chromium.

#[path = "../../tests/e2e/console/chromium.rs"]
mod chromium;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use self::chromium::Chromium;
use crate::figures::Figures;
use crate::fleet::Fleet;

const LOADS: usize = 5;

/// Runs before the page's own scripts. Each time ends with the frame that shows the result.
const WATCH: &str = "
    const frame = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    const until = async (selector) => { while (!document.querySelector(selector)) await frame(); await frame(); };
    window.measured = (async () => {
        await until('.heat-map a');
        const [map, cells] = [performance.now(), document.querySelectorAll('.heat-map a').length];
        await until('.barlayer');
        let stall = 0;
        for (const end = performance.now() + 8000; performance.now() < end; ) {
            const began = performance.now();
            await frame();
            stall = Math.max(stall, performance.now() - began);
        }
        const began = performance.now();
        document.querySelector('.switcher button:last-child').click();
        await frame();
        const answers = performance.getEntriesByName(`${origin}/v1/fleet`).map(it => it.duration);
        return {map, cells, stall, sort: performance.now() - began, answer: Math.max(...answers)};
    })();";

/// In milliseconds.
#[derive(Deserialize)]
pub struct Load {
    cells: usize,
    map: f64,
    stall: f64,
    sort: f64,
    answer: f64,
}

pub async fn load(fleet: &Fleet) -> Result<Vec<Load>> {
    let token = fleet.operator.secret_from("/v1/tokens", json!({"role": "planner"})).await?;
    let (url, hosts) = (fleet.manager.url.clone(), fleet.hosts);
    let browse = move || {
        let dir = tempfile::tempdir()?;
        let browser = Chromium::start(dir.path())?;
        let source = format!("sessionStorage.setItem('tidepool.token', {}); {WATCH}", json!(token));
        browser.devtools("Page.addScriptToEvaluateOnNewDocument", json!({"source": source}))?;
        let once = |number| {
            browser.go_to(&format!("{url}/?{number}#/fleet"))?;
            let load: Load = serde_json::from_value(browser.run("return measured", Vec::new())?)?;
            let faults = browser.faults()?;
            ensure!(load.cells == hosts && faults.is_empty(), "the map has {} hosts; {faults:?}", load.cells);
            Ok(load)
        };
        (0..LOADS).map(once).collect()
    };
    tokio::task::spawn_blocking(browse).await?
}

pub fn compare(loads: &[Load], peer: Option<&[Load]>, figures: &mut Figures) {
    let mut add = |name: &str, figure: fn(&Load) -> f64| {
        let median = |loads: &[Load]| crate::median::median(loads.iter().map(figure));
        let ratio = peer.map(|peer| format!(", {:.1} times the peer's", median(loads) / median(peer)));
        figures.add(&format!("console: {name}"), format!("{:.0} ms{}", median(loads), ratio.unwrap_or_default()));
    };
    add("until the heat map shows", |load| load.map);
    add("the longest frame while live", |load| load.stall);
    add("sorting by heat", |load| load.sort);
    add("the slowest GET /v1/fleet", |load| load.answer);
}
