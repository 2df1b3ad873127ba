//! `--help`, with the commands in groups by who uses them. clap would list them all in one.

use std::fmt::Write;

use clap::builder::StyledStr;
use clap::{Command, CommandFactory};

use crate::Cli;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Build an image of your project", &["build", "plan", "files", "lock"]),
    ("Find out why a build fails", &["diagnose", "scan", "audit"]),
    (
        "Use a published image",
        &["fetch", "exec", "list", "update", "path", "uninstall", "status", "reproduce"],
    ),
    ("Publish images", &["init", "run", "keygen", "verify", "renew", "revoke", "gc"]),
    (
        "Spread the work over several machines",
        &["stage", "job", "submit", "publish", "agent", "agents"],
    ),
    ("Look after this machine", &["doctor", "clean", "schema", "completions"]),
];

pub fn grouped_command() -> Command {
    let command = Cli::command();
    let heading = *command.get_styles().get_header();
    let mut template = StyledStr::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (title, names) in GROUPS {
        let members = names.iter().filter_map(|name| command.find_subcommand(name));
        let members =
            members.enumerate().map(|(place, member)| member.clone().display_order(place));
        let group = Command::new("group").disable_help_subcommand(true).subcommands(members);
        let list = group.help_template("{subcommands}").render_help();
        let _ = writeln!(template, "{heading}{title}:{heading:#}\n{}", list.ansi());
    }
    let _ = write!(template, "{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}

#[cfg(test)]
#[test]
fn each_command_is_in_one_group() {
    let mut grouped: Vec<&str> = GROUPS.iter().flat_map(|(_, names)| *names).copied().collect();
    let command = Cli::command();
    let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    let mut shown: Vec<&str> = shown.map(Command::get_name).collect();
    grouped.sort();
    shown.sort();
    assert_eq!(grouped, shown);
}
