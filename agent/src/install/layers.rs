//! The layers that a user's installs share.

use jlkiln_dist::client::install::{Installs, LayerCache};
use jlkiln_runner::{Context, Result, pkg};

pub(super) fn cache(context: &Context) -> LayerCache {
    let mut user_depots = pkg::user_depots();
    // Its artifacts are copied too, since a later build may write to them.
    user_depots.push(context.home.depot());
    LayerCache { folder: context.home.layers(), own_depot: None, user_depots }
}

pub(super) fn remove_unused(context: &Context) -> Result<()> {
    Ok(cache(context).keep_only(&Installs::layers_in_use(&context.home.installs())?)?)
}
