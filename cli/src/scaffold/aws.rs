//! The bucket and the roles that a workflow needs, as a CloudFormation template.

use jlkiln_agent::project::Project;
use serde_json::{Value, json};

/// It takes the repository and the branch from the project's checkout, where that has them.
pub fn template(project: &Project) -> String {
    let mut template: Value = serde_json::from_str(include_str!("aws.json")).expect("it is valid");
    let parameters = &mut template["Parameters"];
    parameters["Branch"]["Default"] = json!(super::default_branch(project));
    let remote = project.git(&["remote", "get-url", "origin"]).unwrap_or_default();
    let path = remote.split_once("github.com").map(|(_, path)| path.trim_matches([':', '/']));
    if let Some((owner, name)) = path.and_then(|path| path.split_once('/')) {
        parameters["Owner"]["Default"] = json!(owner);
        parameters["Repository"]["Default"] = json!(name.trim_end_matches(".git"));
    }
    format!("{template:#}\n")
}
