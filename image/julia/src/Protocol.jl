"""
How a program talks to jlkiln: a TOML request comes in, and JSON goes out. `image/src/protocol` is
the other side.
"""
module Protocol

const REQUEST_FILE = Ref("")

"Read the request in `file` as a `type`. Replies then go beside that file."
function read_request(@nospecialize(type::Type), file::String)
    REQUEST_FILE[] = file
    return decode(type, Base.parsed_toml(file))
end

"Make a `type` from a TOML `value`. A struct comes from a table that has the names of its fields."
function decode(@nospecialize(type::Type), @nospecialize(value::Any))
    if type isa Union
        # TOML has no null, so a field that may be `nothing` is left out.
        return value === nothing ? nothing : decode(type.a === Nothing ? type.b : type.a, value)
    elseif type === Base.PkgId
        return Base.PkgId(Base.UUID(value["uuid"]::String), value["name"]::String)
    elseif type === Symbol
        return Symbol(value::String)
    elseif type <: Vector
        items = type()
        for item in value
            push!(items, decode(eltype(type), item))
        end
        return items
    elseif value isa Dict && !(type <: Dict)
        fields = Any[]
        for index in 1:fieldcount(type)
            push!(
                fields,
                decode(fieldtype(type, index), get(value, String(fieldname(type, index)), nothing)),
            )
        end
        # This checks each field's type, and needs no constructor to be compiled.
        return ccall(:jl_new_structv, Any, (Any, Ptr{Any}, UInt32), type, fields, length(fields))
    end
    return value
end

"Have jlkiln show that a new phase of the work has begun."
function announce(phase::String)
    write(stderr, "\njlkiln-phase: " * phase * "\n")
    flush(stderr)
end

"Have jlkiln show that the phase has reached so many of its items, and is at work on `names`."
function announce_count(reached::Int, total::Int, names::Vector{String})
    words = (string(reached), string(total), join(names, ", "))
    write(stderr, "\njlkiln-count: " * join(words, " ") * "\n")
    flush(stderr)
end

"Give jlkiln `value`, in the place of any earlier reply."
function reply(@nospecialize(value::Any))
    io = IOBuffer()
    write_json(io, value)
    write(chopsuffix(REQUEST_FILE[], "toml") * "json", take!(io))
end

"A struct or a named tuple becomes an object."
function write_json(io::IOBuffer, @nospecialize(value::Any))
    if value === nothing
        print(io, "null")
    elseif value isa Integer
        print(io, value)
    elseif value isa String
        write_string(io, value)
    elseif value isa Vector
        print(io, '[')
        for index in 1:length(value)::Int
            index > 1 && print(io, ',')
            write_json(io, value[index])
        end
        print(io, ']')
    else
        write_object(io, value)
    end
    return nothing
end

function write_object(io::IOBuffer, @nospecialize(value::Any))
    names = value isa Dict ?
        collect(String, keys(value)) :
        String[String(fieldname(typeof(value), index)) for index in 1:nfields(value)]
    print(io, '{')
    for (index, name) in enumerate(names::Vector{String})
        index > 1 && print(io, ',')
        write_string(io, name)
        print(io, ':')
        write_json(io, value isa Dict ? value[name] : getfield(value, index))
    end
    print(io, '}')
end

function write_string(io::IOBuffer, text::String)
    print(io, '"')
    for character in text
        if !isvalid(character)
            print(io, '\ufffd')
        elseif character < ' ' || character == '"' || character == '\\'
            print(io, "\\u", string(UInt32(character); base = 16, pad = 4))
        else
            print(io, character)
        end
    end
    print(io, '"')
end

end
