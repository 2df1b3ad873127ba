"Packages that come from a git repository."
module Repositories

import Pkg

struct PinnedTree
    name::String
    uuid::String
    tree::String
    url::String
end

"The folder of a package whose tree is pinned. It is cloned from `url` if no depot has it."
function install_tree(package::PinnedTree)::String
    uuid = Base.UUID(package.uuid)
    tree = Base.SHA1(package.tree)
    folder = Pkg.Operations.find_installed(package.name, uuid, tree)
    isdir(folder) && return folder
    spec = Pkg.PackageSpec(; name = package.name, uuid, url = package.url, tree_hash = tree)
    Pkg.API.handle_package_input!(spec)
    Pkg.Types.handle_repo_add!(Pkg.Types.Context(), spec)
    return folder
end

end
