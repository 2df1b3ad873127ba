# For `Base` in a trimmed image: showing a type without the search for its aliases and modules.

show(io::IO, @nospecialize(type::Type)) = show_in_type(io, type)

function show_in_type(io::IO, @nospecialize(part::Any))::Nothing
    if part isa DataType
        print(io, part.name.name)
        isempty(part.parameters) || show_in_braces(io, part.parameters)
    elseif part isa Union
        print(io, "Union")
        show_in_braces(io, Core.svec(part.a, part.b))
    elseif part isa UnionAll
        show_in_type(io, part.body)
        print(io, " where ")
        print(io, part.var.name)
    elseif part isa TypeVar
        print(io, part.name)
    elseif part isa Symbol
        print(io, ':')
        print(io, part)
    elseif part isa Int
        print(io, part)
    elseif part isa Bool
        print(io, part)
    else
        print(io, part === Union{} ? "Union{}" : "?")
    end
    return nothing
end

function show_in_braces(io::IO, parts::Core.SimpleVector)::Nothing
    for index in 1:length(parts)
        print(io, index == 1 ? "{" : ", ")
        show_in_type(io, parts[index])
    end
    print(io, "}")
    return nothing
end
