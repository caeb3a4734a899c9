//! The console as a user has it: words on the screen, real clicks and real keys.

use std::fs;
use std::path::Path;
use std::process::Command;

use fantoccini::Locator;
use fantoccini::actions::{InputSource, MouseActions, PointerAction};
use fantoccini::elements::Element;
use fantoccini::error::CmdError;
use fantoccini::key::Key;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::chromium::Chromium;
use crate::support::*;

pub struct Tab {
    pub chromium: Chromium,
    url: String,
    files: TempDir,
}

impl Tab {
    pub fn open(api: &Api) -> Option<Self> {
        given(Command::new("chromedriver").arg("--version").output().is_ok(), "Chromium and chromedriver").then(|| {
            let files = tempfile::tempdir().unwrap();
            let tab = Self { chromium: Chromium::start(files.path()).unwrap(), url: api.url.clone(), files };
            tab.go_to("");
            tab
        })
    }

    pub fn sign_in(&self, token: &str) {
        self.fill("Token", &format!("{token}{}", Key::Enter));
    }

    pub fn go_to(&self, page: &str) {
        self.chromium.go_to(&format!("{}/#/{page}", self.url)).unwrap();
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.chromium.run(script, Vec::new()).unwrap()
    }

    /// Of all that the selector finds, with one space between words.
    pub fn text(&self, selector: &str) -> String {
        let script =
            "return [...document.querySelectorAll(arguments[0])].map(it => it.innerText ?? it.textContent).join(' ')";
        let text = self.chromium.run(script, vec![json!(selector)]).unwrap();
        Vec::from_iter(text.as_str().unwrap().split_whitespace()).join(" ")
    }

    #[track_caller]
    pub fn wait_in(&self, selector: &str, words: &str) -> String {
        until(&format!("{words:?} in {selector}"), || self.text(selector), |text| text.contains(words))
    }

    #[track_caller]
    pub fn wait_for(&self, words: &str) {
        self.wait_in("body", words);
    }

    #[track_caller]
    pub fn wait_in_card(&self, title: &str, words: &str) -> String {
        self.wait_in(&card(title), words)
    }

    /// On the last that it finds, since a dialog comes after the page.
    #[track_caller]
    fn act(&self, path: &str, action: impl AsyncFn(Element) -> Result<(), CmdError>) {
        let Chromium { client, runtime, .. } = &self.chromium;
        let attempt = async || action(client.find(Locator::XPath(&format!("({path})[last()]"))).await?).await;
        until(path, || runtime.block_on(attempt()), Result::is_ok).unwrap();
    }

    /// A button, a link or an option.
    #[track_caller]
    pub fn press(&self, label: &str) {
        let path = format!("//*[self::button or self::a or self::option][normalize-space() = {label:?}]");
        self.act(&path, async |element| element.click().await);
    }

    #[track_caller]
    pub fn fill(&self, label: &str, text: &str) {
        self.act(&format!("//label[span = {label:?}]/input | //input[@aria-label = {label:?}]"), async |input| {
            input.clear().await?;
            input.send_keys(text).await
        });
    }

    /// Gives the name of what then has the focus.
    pub fn keys(&self, keys: &[Key]) -> String {
        let Chromium { client, runtime, .. } = &self.chromium;
        for key in keys {
            runtime.block_on(async { client.active_element().await?.send_keys(key).await }).unwrap();
        }
        self.run("const it = document.activeElement; return it.ariaLabel ?? it.innerText").as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn tab_to(&self, name: &str) {
        assert!((0..60).any(|_| self.keys(&[Key::Tab]).starts_with(name)), "Tab does not reach {name:?}");
    }

    /// With the mouse in the middle of a card's chart, until its label has these words.
    #[track_caller]
    pub fn hover(&self, title: &str, words: &str) -> String {
        let look = || {
            self.act(&format!("//*[@aria-label = {title:?}]//tidepool-chart"), async |element| {
                let client = element.clone().client();
                client.execute("arguments[0].scrollIntoView({block: 'center'})", vec![json!(element)]).await?;
                let to = |x| PointerAction::MoveToElement { element: element.clone(), duration: None, x, y: 0.0 };
                client.perform_actions(MouseActions::new("mouse".into()).then(to(9.0)).then(to(0.0))).await
            });
            self.text(&format!("{} .hoverlayer text", card(title)))
        };
        until(&format!("{words:?} to show under the mouse"), look, |label| label.contains(words))
    }

    pub fn clipboard(&self) -> String {
        self.chromium.devtools("Browser.grantPermissions", json!({"permissions": ["clipboardReadWrite"]})).unwrap();
        self.run("return navigator.clipboard.readText()").as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn downloaded(&self, name: &str) -> String {
        let read = || fs::read_to_string(self.files.path().join(name)).unwrap_or_default();
        until(name, read, |text| !text.is_empty())
    }

    /// Checks the page at a desk's width and a phone's, and leaves a picture of each in `target/tmp/screenshots`.
    #[track_caller]
    pub fn inspect(&self, name: &str) {
        for (device, width, height) in [("phone", 360, 1600), ("desk", 1360, 1400)] {
            let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
            self.chromium.devtools("Emulation.setDeviceMetricsOverride", screen).unwrap();
            let fits = "const page = document.documentElement;
                return !document.querySelector('.loading') && page.scrollWidth <= page.clientWidth";
            eventually(&format!("{name} to load, and fit a {device}"), || self.run(fits) == true);
            self.photograph(&format!("{name}-{device}"));
        }
        let strangers =
            "return performance.getEntriesByType('resource').map(it => it.name).filter(it => !it.startsWith(origin))";
        let unnamed = "return [...document.querySelectorAll('a, button, input, select, [role=application]')]
            .filter(it => !(it.ariaLabel || it.innerText || it.labels?.length)).map(it => it.outerHTML)";
        assert_eq!(
            [self.run(strangers), self.run(unnamed), json!(self.chromium.faults().unwrap())],
            [(); 3].map(|()| json!([]))
        );
    }

    fn photograph(&self, name: &str) {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        if let Ok(picture) = self.chromium.runtime.block_on(self.chromium.client.screenshot()) {
            fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join(format!("{name}.png")), picture)).ok();
        }
    }
}

pub fn card(title: &str) -> String {
    format!("section[aria-label={title:?}]")
}

impl Drop for Tab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- the browser's faults\n{:#?}", self.chromium.faults());
            self.photograph("failure");
        }
    }
}
