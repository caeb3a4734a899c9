//! The examples that end each command's help.
//!
//! In `examples.txt` each is a comment and a command. A command shows the first few that begin with its words, so their
//! order decides what a group such as `tidepool cluster` shows.

use clap::Command;
use clap::builder::Styles;

const MOST_SHOWN: usize = 3;

/// To `command`, and to everything beneath it.
pub fn add_to(command: Command) -> Command {
    let lines: Vec<_> = include_str!("examples.txt").lines().filter(|line| !line.is_empty()).collect();
    add(command, "", lines.as_chunks().0)
}

fn add(command: Command, parents: &str, examples: &[[&str; 2]]) -> Command {
    let words = format!("{parents}{} ", command.get_name());
    let is_own = |[_, line]: &&[&str; 2]| line.starts_with(&words) || *line == words.trim_end();
    let own: Vec<_> = examples.iter().filter(is_own).copied().collect();
    let command = command.mut_subcommands(|subcommand| add(subcommand, &words, &own));
    if own.is_empty() {
        return command;
    }
    let shown: Vec<_> = own.iter().take(MOST_SHOWN).map(|[comment, line]| format!("  {comment}\n  {line}")).collect();
    let heading = *Styles::default().get_header();
    command.after_help(format!("{heading}Examples:{heading:#}\n{}", shown.join("\n\n")))
}

#[cfg(test)]
mod tests {
    use clap::Command;

    /// The commands in the examples of its short and its long help.
    fn examples(command: &mut Command) -> Vec<String> {
        let [short, long] = [command.render_help(), command.render_long_help()].map(|help| {
            let help = help.to_string();
            let lines = help.lines().skip_while(|line| *line != "Examples:").skip(1).map(str::trim);
            lines.filter(|line| !line.is_empty() && !line.starts_with("# ")).map(String::from).collect::<Vec<_>>()
        });
        assert_eq!(short, long);
        short
    }

    /// Gives the examples that it has checked.
    fn check(command: &mut Command, path: &[String]) -> Vec<String> {
        let mut checked = examples(command);
        assert!(!checked.is_empty(), "{path:?} has no example in examples.txt");
        for example in &checked {
            let words = shlex::split(example).unwrap().into_iter().take_while(|word| word != ">" && word != "|");
            let words: Vec<_> = words.collect();
            assert!(words.starts_with(path), "{path:?} shows {example}");
            if let Err(error) = crate::commands().try_get_matches_from(words) {
                panic!("{example}\n{error}");
            }
        }
        for subcommand in command.get_subcommands_mut().filter(|it| !it.is_hide_set() && it.get_name() != "help") {
            let path = [path, &[subcommand.get_name().to_owned()]].concat();
            checked.extend(check(subcommand, &path));
        }
        checked
    }

    #[test]
    fn every_command_shows_an_example_and_every_example_is_shown_and_parses() {
        let checked = check(&mut crate::commands(), &["tidepool".to_owned()]);
        for line in include_str!("examples.txt").lines().filter(|line| !line.is_empty() && !line.starts_with("# ")) {
            assert!(checked.iter().any(|example| example == line), "no help shows {line}");
        }
    }
}
