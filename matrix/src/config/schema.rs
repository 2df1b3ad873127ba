//! The config's JSON schema, for editors. It allows the loose forms that the parser does.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::Config;
use super::parse::{is_list, is_text};
use crate::series::JuliaRequest;
use crate::system::os::Os;
use crate::version::{Driver, Toolkit};

macro_rules! text_schema {
    ($($type:ty: $examples:expr),+) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string", "examples": $examples })
            }
        }
    )+};
}

text_schema!(
    Os: ["ubuntu-24.04", "debian-12", "windows-2022"],
    JuliaRequest: ["1.12", "1.10.4"],
    Toolkit: ["12.9", "13.0"],
    Driver: ["550", "580.65.06"]
);

/// `schema` describes the value of `key` in `table`.
fn loosen(table: &str, key: &str, schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    // TOML has no null, and a default of none says nothing.
    fields.retain(|name, value| name != "format" && !(name == "default" && value.is_null()));
    if let Some(Value::Array(kinds)) = fields.get_mut("type") {
        fields["type"] = kinds.swap_remove(0);
    }
    if let Some(Value::Array(choices)) = fields.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if fields.get("type") == Some(&json!("string")) && is_text(table, key) {
        fields["type"] = json!(["string", "number"]);
    }
    for (name, inner) in
        fields.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
    {
        loosen(key, name, inner);
    }
    fields.get_mut("additionalProperties").into_iter().for_each(|inner| loosen(key, "", inner));
    fields.get_mut("items").into_iter().for_each(|item| loosen("list", key, item));
    if let Some(item) = is_list(table, key).then(|| fields.remove("items")).flatten() {
        fields.remove("type");
        fields.insert("anyOf".into(), json!([{ "type": "array", "items": item }, item]));
    }
}

pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<Config>().to_value();
    loosen("", "", &mut schema);
    schema
}
