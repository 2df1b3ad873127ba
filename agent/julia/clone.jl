# Gets the packages whose repositories need a password, and replies with their folders.

include("protocol.jl")
include("repositories.jl")

let request = read_request(ARGS[1])
    reply(request, map(install_tree, request["trees"]))
end
