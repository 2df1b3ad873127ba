"What the image process is asked for, and what its scan gives."
module WriterRequests

using ..Layouts: Layout
using ..Scans: Scan, Tainted

"The folders that a package may keep in a constant, and that are others on its user's machine."
struct BuildersFolders
    home::String
    temporary::String
    "The first holds the build's own caches."
    depots::Vector{String}
    "Each isolated precompile process had a depot in a folder of its own in this one."
    units::String
end

struct ChainRequest
    donor_folder::String
    copy_stock::Bool
end

"`WriteImage` in `image/src/protocol` says what each field means."
struct Request
    root::String
    name::String
    kind::Symbol
    packages::Vector{Base.PkgId}
    executables::Dict{String, Any}
    julia_flags::Vector{String}
    builders_folders::Union{BuildersFolders, Nothing}
    project_text::String
    developed::Dict{String, Any}
    has_sources::Bool
    layout::Union{Layout, Nothing}
    chain::Union{ChainRequest, Nothing}
    trace::Union{String, Nothing}
    leaks::Symbol
end

struct Scanned
    scan::Scan
    tainted::Tainted
    "The donors that jlkiln must copy."
    copies::Vector
end

end
