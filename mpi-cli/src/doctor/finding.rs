//! What one check found on one host.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    Fine,
    /// Jobs will run, more slowly than they could.
    Note,
    Problem,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub host: String,
    pub topic: String,
    pub level: Level,
    pub text: String,
    pub fix: Option<String>,
    /// A value that should be the same on every host.
    pub common: Option<(Common, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Common {
    Build,
    LinkLayer,
    Mtu,
}

impl Finding {
    pub fn fine(topic: &str, text: impl Into<String>) -> Self {
        let (host, topic, text) = (String::new(), topic.into(), text.into());
        Self { host, topic, level: Level::Fine, text, fix: None, common: None }
    }

    pub fn note(topic: &str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Note, fix: Some(fix.into()), ..Self::fine(topic, text) }
    }

    pub fn problem(topic: &str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Problem, ..Self::note(topic, text, fix) }
    }

    pub fn on(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    pub fn sharing(self, what: Common, value: impl ToString) -> Self {
        Self { common: Some((what, value.to_string())), ..self }
    }

    pub fn emit(&self) {
        println!("{}", serde_json::to_string(self).expect("plain data"));
    }
}
