use std::process::Command;

use crate::support::*;

/// What bash offers for the last word of `line`, from the function that the script has registered.
fn offered(line: &str) -> String {
    let ask = r#"eval "$1"; shift
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        [[ $(complete -p tidepool) =~ -F\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" tidepool "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    let load = r#"source <("$PROGRAM" completions bash)"#;
    let mut bash = Command::new("bash");
    bash.env("PROGRAM", tidepool("").get_program()).args(["--norc", "-c", ask, "bash", load]);
    output_of(bash.args(line.split(' ')))
}

#[test]
fn bash_completes_commands_flags_and_values_but_nothing_hidden() {
    assert_eq!(offered("tidepool clu"), "cluster");
    assert_eq!(offered("tidepool cluster rot"), "rotate-password");
    assert_eq!(offered("tidepool cluster create shop --max-a"), "--max-acu");
    assert_eq!(offered("tidepool cluster rotate-password shop --js"), "--json");
    assert_eq!(offered("tidepool host-agent --join"), "--join-token");
    assert_eq!(offered("tidepool completions z"), "zsh");
    assert_eq!(offered("tidepool l"), "leader");
    assert_eq!(offered("tidepool up --s"), "--set");
}

#[test]
fn other_shells_get_their_own_scripts() {
    for (shell, mark) in [("zsh", "#compdef tidepool"), ("fish", "complete -c tidepool"), ("elvish", "arg-completer")] {
        let script = output_of(&mut tidepool(&format!("completions {shell}")));
        assert!(script.contains(mark) && script.contains("rotate-password"), "{shell}");
    }
    assert_mentions(complaint_of(&mut tidepool("completions csh")), "possible values: bash");
}
