"Describes a library's `Base.@ccallable` functions in C."
module CInterface

# This code runs once, and compiling it would take longer than running it.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

"""
Each type that C has too, with its letter in a signature. `embedded/library/src/caller.rs` reads
those.
"""
const C_TYPES = IdDict{Any, Pair{String, Char}}(
    Nothing => ("void" => 'v'),
    Union{} => ("void" => 'v'),
    Bool => ("bool" => 'B'),
    Cstring => ("const char *" => 's'),
    Int8 => ("int8_t" => 'b'),
    Int16 => ("int16_t" => 'h'),
    Int32 => ("int32_t" => 'i'),
    Int64 => ("int64_t" => 'l'),
    UInt8 => ("uint8_t" => 'B'),
    UInt16 => ("uint16_t" => 'H'),
    UInt32 => ("uint32_t" => 'I'),
    UInt64 => ("uint64_t" => 'L'),
    Float32 => ("float" => 'f'),
    Float64 => ("double" => 'd'),
    Char => ("uint32_t" => 'I'),
    Cwstring => ("const int32_t *" => '?'),
)

"The words of C, C++ and the header's includes that Julia allows as names."
const RESERVED = split(
    """
    alignas alignof and asm auto bool case char class compl concept constexpr decltype default
    delete double enum explicit extern float friend goto inline int long mutable namespace new
    noexcept not nullptr operator or private protected public register requires restrict short
    signed sizeof static switch template this throw typedef typeid typename typeof union unsigned
    virtual void volatile xor """,
)

function is_identifier(name::String)::Bool
    return occursin(r"^[A-Za-z_][A-Za-z0-9_]*$", name) && !(name in RESERVED)
end

"The types that a header must define."
struct Definitions
    names::IdDict{Any, String}
    declarations::Vector{String}
    "Each comes after those that it holds."
    bodies::Vector{String}
    "The structs that a pointer has named, and that nothing has defined yet."
    pending::Vector{DataType}
end

function is_c_struct(@nospecialize(type::Any))::Bool
    return type isa DataType && isbitstype(type) && isstructtype(type) && sizeof(type) > 0
end

"A name for `type` that no other has, such as `Point_Float64`."
function name_type!(definitions::Definitions, type::DataType)::String
    words = String[
        String(nameof(type))
        [string(part isa DataType ? nameof(part) : part) for part in type.parameters]
    ]
    name = replace(join(words, '_'), r"[^A-Za-z0-9_]" => "_")
    while name in values(definitions.names) || !is_identifier(name)
        name *= "_"
    end
    return definitions.names[type] = name
end

function declare_struct!(definitions::Definitions, type::DataType)::String
    haskey(definitions.names, type) && return definitions.names[type]
    name = name_type!(definitions, type)
    push!(definitions.declarations, "typedef struct $name $name;")
    push!(definitions.pending, type)
    return name
end

function define_struct!(definitions::Definitions, type::DataType)::String
    name = declare_struct!(definitions, type)
    type in definitions.pending || return name
    filter!(!=(type), definitions.pending)
    fields = String[]
    for (index, field_type) in enumerate(fieldtypes(type))
        sizeof(field_type) == 0 && continue
        field = string(fieldname(type, index))
        push!(
            fields,
            "    " *
                declare_field!(
                    definitions,
                    field_type,
                    is_identifier(field) ? field : "field$index",
                ) *
                ";\n",
        )
    end
    push!(definitions.bodies, "struct $name {\n$(join(fields))};")
    return name
end

function declare_field!(definitions::Definitions, type::DataType, name::String)::String
    is_array = type <: Tuple && allequal(type.parameters)
    is_array && return declare_field!(definitions, eltype(type), "$name[$(fieldcount(type))]")
    return declare!(definitions, type, name)
end

"An enum of C may have another size, so its values are named apart from its type."
function define_enum!(definitions::Definitions, type::DataType)::String
    haskey(definitions.names, type) && return definitions.names[type]
    name = name_type!(definitions, type)
    constants = String[
        "$(name)_$value = $(Integer(value))"
        for value in instances(type)
        if is_identifier("_$value")
    ]
    named = isempty(constants) ? "" : "\nenum { $(join(constants, ", ")) };"
    push!(
        definitions.declarations,
        "typedef $(declare!(definitions, Base.Enums.basetype(type), name));$named",
    )
    return name
end

function pointer_to!(definitions::Definitions, @nospecialize(target::Any))::String
    is_c_struct(target) && return declare_struct!(definitions, target) * " *"
    is_known = haskey(C_TYPES, target) || (isconcretetype(target) && target <: Union{Ptr, Enum})
    return is_known ? declare!(definitions, target, "*") : "void *"
end

function c_type!(definitions::Definitions, @nospecialize(type::Type))::String
    haskey(C_TYPES, type) && return first(C_TYPES[type])
    type <: Ptr && return pointer_to!(definitions, eltype(type))
    type <: Enum && return define_enum!(definitions, type)
    is_c_struct(type) && return define_struct!(definitions, type)
    throw(ArgumentError("C has no type like `$type`"))
end

function declare!(definitions::Definitions, @nospecialize(type::Type), name::String)::String
    spelling = c_type!(definitions, type)
    return endswith(spelling, '*') ? spelling * name : "$spelling $name"
end

function signature_letter(@nospecialize(type::Type))::Char
    haskey(C_TYPES, type) && return last(C_TYPES[type])
    return type <: Enum ? signature_letter(Base.Enums.basetype(type)) : '?'
end

"From Julia 1.12, `@ccallable` can give a function another name."
function exported_name(method::Method)::String
    return length(method.ccallable) > 2 ? method.ccallable[3] : String(method.name)
end

function describe_function!(definitions::Definitions, method::Method)
    name = exported_name(method)
    is_identifier(name) || throw(ArgumentError("C allows no such name"))
    result = method.ccallable[1]
    types = collect(method.ccallable[2].parameters)[2:end]
    parameters = String[]
    for (index, (type, own_name)) in enumerate(zip(
            types,
            String.(Base.method_argnames(method)[2:end]),
        ))
        push!(
            parameters,
            declare!(definitions, type, is_identifier(own_name) ? own_name : "argument$index"),
        )
    end
    declaration = declare!(
        definitions,
        result,
        "$name($(isempty(parameters) ? "void" : join(parameters, ", ")))",
    )
    return (; name, declaration, signature = join(map(signature_letter, [result; types])))
end

"The interface of the library that exports the `@ccallable` methods of `packages`."
function describe_exports(packages::Vector{Module}, callable::Vector{Method})
    exported = sort!(
        filter(method -> Base.moduleroot(method.module) in packages, callable);
        by = exported_name,
    )
    isempty(exported) &&
        error(
            "$(first(packages)) has no library entry point: mark a function with `Base.@ccallable`",
        )
    definitions = Definitions(IdDict(), [], [], [])
    functions = map(exported) do method
        try
            describe_function!(definitions, method)
        catch exception
            exception isa ArgumentError || rethrow()
            "`$(exported_name(method))` cannot be a library entry point: $(exception.msg)"
        end
    end
    faults = filter(description -> description isa String, functions)
    isempty(faults) || error(join(faults, '\n'))
    while !isempty(definitions.pending)
        define_struct!(definitions, first(definitions.pending))
    end
    return (; types = [definitions.declarations; definitions.bodies], functions)
end

end
