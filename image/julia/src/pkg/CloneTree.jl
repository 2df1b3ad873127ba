"Gets a package from its repository, and replies with its folder."
module CloneTree

using ..Protocol: reply
using ..Repositories: PinnedTree, install_tree

struct Request
    package::PinnedTree
end

main(request::Request) = reply(install_tree(request.package))

end
