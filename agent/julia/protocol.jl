# How a driver talks to jlkiln: a TOML request comes in, JSON goes out. Only Base is used, because
# any standard library loaded here would end up in the user's image.

const Request = Dict{String,Any}

read_request(path::String)::Request = copy(Base.parsed_toml(path))

strings(request::Request, key::String)::Vector{String} = String[s for s in get(request, key, ())]

"The `[[packages]]` of a request, as Julia's loader names them."
function package_ids(request::Request)::Vector{Base.PkgId}
    return Base.PkgId[Base.PkgId(Base.UUID(p["uuid"]), p["name"]) for p in request["packages"]]
end

"Tell jlkiln that a new phase of the work has begun."
function announce(phase::String)::Nothing
    write(stderr, "\njlkiln-phase: " * phase * "\n")
    flush(stderr)
    return nothing
end

function write_json(io::IO, @nospecialize(value::Any))::Nothing
    if value === nothing
        print(io, "null")
    elseif value isa Integer
        print(io, value)
    elseif value isa AbstractDict
        print(io, '{')
        for (i, key) in enumerate(sort!(collect(String, keys(value))))
            i > 1 && print(io, ',')
            write_json(io, key)
            print(io, ':')
            write_json(io, value[key])
        end
        print(io, '}')
    elseif value isa AbstractVector
        print(io, '[')
        for (i, item) in enumerate(value)
            i > 1 && print(io, ',')
            write_json(io, item)
        end
        print(io, ']')
    else
        print(io, '"')
        for c in string(value)::String
            if !isvalid(c)
                print(io, '\ufffd')
            elseif c < ' ' || c == '"' || c == '\\'
                print(io, "\\u", string(UInt32(c); base = 16, pad = 4))
            else
                print(io, c)
            end
        end
        print(io, '"')
    end
    return nothing
end

function reply(request::Request, @nospecialize(value::Any))::Nothing
    io = IOBuffer()
    write_json(io, value)
    write(request["reply"]::String, take!(io))
    return nothing
end
