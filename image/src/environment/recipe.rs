//! Gathering what the processes of a reproducible build have recorded.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::record::recipe::{Cache, Recipe};
use jlkiln_runner::inspect::binary::file_name;

use super::reproducible::{CONDITIONS_FILE, VARIABLES, image_shards, workspace_alias};
use super::{Build, conditions};
use crate::plan::{Attempt, Halt, NotReproducible, Recording, Setback};
use crate::protocol::precompile::{CacheFile, KERNELS_PACKAGE};
use crate::workspace::caches_in;

/// Each of the caches that were `made`, with the conditions that lie beside it. An attempt that
/// does not record has no use for any.
pub(crate) fn recorded_caches(
    build: &Build<'_>,
    attempt: &Attempt,
    made: &[CacheFile],
) -> Result<Vec<Cache>, Halt> {
    if attempt.recording != Recording::On {
        return Ok(Vec::new());
    }
    let mut caches = Vec::new();
    for CacheFile { package, uuid, file } in made {
        let file = build.local_path(file);
        let text = files::optional(fs::read_to_string(file.with_extension("conditions")))?;
        let conditions = conditions::parse(package, &text.unwrap_or_default());
        caches.push(Cache {
            package: package.clone(),
            uuid: Some(uuid.clone()),
            conditions: Some(conditions.map_err(Setback::NotRecorded)?),
            sha256: files::hash_file(&file)?.sha256,
        });
    }
    Ok(caches)
}

/// The recipe of the image that `attempt` has just written, but for what its workload did. `None` if the attempt
/// does not record.
pub(crate) fn of_image(
    build: &Build<'_>,
    attempt: &Attempt,
    made: &[CacheFile],
) -> Result<Option<Recipe>, Halt> {
    if attempt.recording != Recording::On {
        return Ok(None);
    }
    if let Some(package) = late_cache(build, made) {
        return Err(Setback::NotRecorded(NotReproducible::LateCache(package)).into());
    }
    let text = fs::read_to_string(build.workspace.file(CONDITIONS_FILE))?;
    Ok(Some(Recipe {
        seed: build.job.seed(),
        conditions: Some(conditions::parse("the image", &text).map_err(Setback::NotRecorded)?),
        image_threads: image_shards(build.job, attempt),
        folder: workspace_alias().to_string_lossy().into(),
        variables: VARIABLES.map(|(name, value)| (name.into(), value.into())).into(),
        trace: None,
        used_artifacts: BTreeSet::new(),
        caches: recorded_caches(build, attempt, made)?,
    }))
}

/// A package that the image process had to precompile itself, in the ordinary way.
fn late_cache(build: &Build<'_>, made: &[CacheFile]) -> Option<String> {
    let expected: BTreeSet<PathBuf> = made.iter().map(|it| build.local_path(&it.file)).collect();
    let all = caches_in(&build.workspace.image_depot()).into_iter();
    let late = all.filter(|cache| !expected.contains(&build.workspace.cache_depot().join(cache)));
    late.map(|cache| file_name(&cache.with_file_name(""))).find(|name| name != KERNELS_PACKAGE)
}
