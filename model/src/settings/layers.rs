//! Reads settings from people, who get no silent default for a typo.

use toml::{Table, Value};

use super::Settings;
use crate::FieldError;
use crate::protocol::host::Rules;

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{source_name}: {problem}")]
    Unreadable { source_name: String, problem: String },
    #[error("configuration: {0}")]
    OutOfRange(FieldError),
}

/// Sources of settings, each overriding those before it key by key.
#[derive(Clone, Debug, Default)]
pub struct Layers(Table);

impl Layers {
    /// Begins with the settings that a fleet runs by.
    pub fn following(rules: &Rules) -> Self {
        let mut tables = Table::try_from(rules).unwrap_or_default();
        tables.retain(|_, value| value.is_table());
        Self(tables)
    }

    /// Adds the text of a TOML file.
    pub fn file(&mut self, name: &str, text: &str) -> Result<(), SettingsError> {
        let table = text.trim_start_matches('\u{feff}').parse().map_err(|error| unreadable(name, error))?;
        self.add(name, table)
    }

    /// Adds one `KEY=VALUE`. The value is TOML, or else plain text.
    pub fn assignment(&mut self, assignment: &str) -> Result<(), SettingsError> {
        let Some((key, text)) = assignment.split_once('=') else {
            let problem = "write it as KEY=VALUE, such as scaling.shrink_after=15s";
            return Err(unreadable(&format!("--set {assignment}"), problem));
        };
        let (key, text) = (key.trim(), text.trim());
        let name = format!("--set {key}");
        let Ok(typed) = text.parse::<Value>() else {
            return self.value(&name, key, text);
        };
        // `host.failure_domain=1` means the text "1".
        self.value(&name, key, typed).or_else(|error| self.value(&name, key, text).map_err(|_| error))
    }

    /// Adds one key, given under the name of a flag.
    pub fn value(&mut self, name: &str, key: &str, value: impl Into<Value>) -> Result<(), SettingsError> {
        let nest = |inner, part: &str| Value::Table(Table::from_iter([(part.to_owned(), inner)]));
        match key.rsplit('.').fold(value.into(), nest) {
            Value::Table(table) => self.add(name, table),
            _ => Err(unreadable(name, "the key is missing")),
        }
    }

    pub fn settings(&self) -> Result<Settings, SettingsError> {
        let settings = parse("configuration", self.0.clone())?;
        settings.check().map_err(SettingsError::OutOfRange)?;
        Ok(settings)
    }

    /// Everything that was given, as one file.
    pub fn to_toml(&self) -> String {
        self.0.to_string()
    }

    /// Each layer is parsed alone, so that an error names its source.
    fn add(&mut self, name: &str, table: Table) -> Result<(), SettingsError> {
        parse(name, table.clone())?;
        merge(&mut self.0, table);
        Ok(())
    }
}

fn parse(name: &str, table: Table) -> Result<Settings, SettingsError> {
    // Not `deny_unknown_fields`: these types also travel between parts of different versions.
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(path.to_string());
    let deserializer = serde_ignored::Deserializer::new(Value::Table(table), &mut note);
    let settings = serde_path_to_error::deserialize(deserializer)
        .map_err(|error| unreadable(name, format!("{}: {}", error.path(), error.inner().message())))?;
    match unknown.first() {
        Some(key) => Err(unreadable(name, format!("unknown key `{key}`{}", suggestion(key)))),
        None => Ok(settings),
    }
}

fn suggestion(unknown: &str) -> String {
    let defaults = Table::try_from(Settings::default()).unwrap_or_default();
    let keys = defaults.iter().flat_map(|(table, keys)| {
        let keys = keys.as_table().into_iter().flat_map(Table::keys);
        keys.map(move |key| format!("{table}.{key}")).chain([table.clone()])
    });
    keys.map(|key| (strsim::damerau_levenshtein(unknown, &key), key))
        .filter(|(distance, _)| *distance <= (unknown.len() / 3).min(3))
        .min()
        .map(|(_, key)| format!("; did you mean `{key}`?"))
        .unwrap_or_default()
}

fn merge(below: &mut Table, above: Table) {
    for (key, value) in above {
        match (below.get_mut(&key), value) {
            (Some(Value::Table(lower)), Value::Table(upper)) => merge(lower, upper),
            (_, value) => drop(below.insert(key, value)),
        }
    }
}

fn unreadable(name: &str, problem: impl ToString) -> SettingsError {
    SettingsError::Unreadable { source_name: name.to_owned(), problem: problem.to_string().trim_end().to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Bytes, Span};

    fn error_of(assignment: &str) -> String {
        let mut layers = Layers::default();
        layers.assignment(assignment).and_then(|()| layers.settings()).unwrap_err().to_string()
    }

    #[test]
    fn a_later_layer_overrides_one_key_and_keeps_the_rest() {
        let mut layers = Layers::default();
        layers.file("a.toml", "\u{feff}[acu]\r\nmemory = \"512MiB\"\r\ncpu = 0.5\r\n").unwrap();
        for assignment in ["acu.cpu=1", "scaling.shrink_after=15s", "host.failure_domain=7"] {
            layers.assignment(assignment).unwrap();
        }
        let settings = layers.settings().unwrap();
        assert_eq!((settings.acu.memory, settings.acu.cpu), (Bytes::mib(512), 1.0));
        assert_eq!(settings.scaling.shrink_after, Span::seconds(15));
        assert_eq!(settings.host.failure_domain.as_deref(), Some("7"));

        let mut reread = Layers::default();
        reread.file("merged", &layers.to_toml()).unwrap();
        assert_eq!(reread.settings().unwrap(), settings);
    }

    #[test]
    fn only_a_near_key_is_suggested() {
        assert_eq!(["foo", "acus"].map(suggestion), ["", "; did you mean `acu`?"]);
    }

    #[test]
    fn mistakes_name_the_key_and_the_cause() {
        let cases = [
            ("scaling.shrink_afer=1s", "unknown key `scaling.shrink_afer`; did you mean `scaling.shrink_after`?"),
            ("scalling.shrink_after=1s", "did you mean `scaling`?"),
            ("scaling.shrink_after=15", "scaling.shrink_after: expected a duration with its unit"),
            ("scaling.shrink_after=soon", "\"soon\" is not a duration"),
            ("scaling.shrink_after=0s", "scaling.shrink_after must be 1s to"),
            ("acu.memory=lots", "acu.memory: \"lots\" is not a size"),
            ("acu.cpu=nan", "acu.cpu must be"),
            ("fleet.hot_threshold=0.999", "fleet.critical_threshold must be 0.999 to 1"),
            ("host.acu=1.2", "host.acu must be"),
            ("host.address=0.0.0.0", "host.address must be an address that gateways can connect to"),
            ("store.url=postgres://me:hunter2@db/fleet", "store.url must hold no password; put that in a file"),
            ("store.url=postgres://db/fleet?password=hunter2", "store.url must hold no password"),
            ("api.certificate=/etc/api.pem", "api.key must be set together with api.certificate"),
            ("endpoints.default.last_port=10", "endpoints.default.last_port must be"),
            ("scaling", "KEY=VALUE"),
        ];
        for (assignment, expected) in cases {
            let error = error_of(assignment);
            assert!(error.contains(expected), "{assignment}: {error}");
        }
    }
}
