"Reading Pkg's files with nothing but Base."
module Manifests

const Table = Dict{String, Any}

"Each entry of the manifest `file`, with its name."
function manifest_entries(file::String)::Vector{Pair{String, Table}}
    entries = Pair{String, Table}[]
    for (name, namesakes) in Base.get_deps(Base.parsed_toml(
            file,
        ))::Table, entry in namesakes::Vector{Any}
        push!(entries, name => entry::Table)
    end
    return entries
end

end
