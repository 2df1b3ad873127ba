"""
Finds what the packages' constants hold of the builder, and plans how start-up corrects that.

On stock Julia, a package is precompiled by its user, so `const FILE = joinpath(homedir(), ".tool")`
names that user's file. Here such a string is replaced by one with room to spare, which start-up
fills in. The constant becomes a typed variable, so that no machine code relies on its length.
"""
module Constants

import ..JlkilnRuntime as Runtime
using ..ArrayAccess: element, element_count, element_type, has_element, is_storage
using ..Instances: stock_modules
using ..OnDemand: when_needed
using ..WriterRequests: BuildersFolders, Request

"How deep within a constant a string is looked for."
const DEEPEST = 32

"Before Julia 1.12, the code that uses a constant cannot be found and compiled again."
const CAN_REDEFINE = isdefined(Base, :delete_binding)

mutable struct Survey
    "Each of the builder's folders, with the mark that stands for it in a template."
    folders::Vector{Pair{String, UInt8}}
    "Each precompile process has a depot in a folder of its own in this one."
    units::String
    "The depot in which those leave their files."
    depot::String
    "What each object that was looked at is replaced by."
    seen::IdDict{Any, Any}
    "How many paths were found so far that will change."
    paths::Int
    "The calls that start-up makes."
    corrections::Vector{Expr}
end

function Survey(builder::BuildersFolders)::Survey
    folders = [builder.home => Runtime.HOME_MARK, builder.temporary => Runtime.TEMPORARY_MARK]
    for depot in builder.depots
        push!(folders, depot => Runtime.DEPOT_MARK)
    end
    # A Julia that is part of the system shares its folder with all else.
    prefix = dirname(Sys.BINDIR)
    prefix == "/usr" || prefix == "/usr/local" || push!(folders, prefix => Runtime.JULIA_MARK)
    return Survey(folders, builder.units, builder.depots[1], IdDict(), 0, [])
end

"`text` with a mark in the place of each of the builder's folders."
function template_for(survey::Survey, text::String)::String
    if startswith(text, survey.units * "/")
        inside = split(text[sizeof(survey.units) + 2:end], '/'; limit = 3)
        length(inside) > 1 &&
            inside[2] == "depot" &&
            (text = join([survey.depot; inside[3:end]], '/'))
    end
    # What the build has put in a depot is not shipped. With the path as it is, the check can name
    # that fault.
    startswith(text, survey.depot * "/") && isdir(text) && !isempty(readdir(text)) && return text
    startswith(text, survey.depot * "/") &&
        (isfile(text) || occursin("/scratchspaces/", text)) &&
        return text
    for (folder, mark) in survey.folders
        text = replace(text, folder => String([mark]))
    end
    return text
end

function holds(text::String, part::String)::Bool
    found = @ccall memmem(
        text::Ptr{UInt8},
        sizeof(text)::Csize_t,
        part::Ptr{UInt8},
        sizeof(part)::Csize_t,
    )::Ptr{UInt8}
    return found != C_NULL
end

function with_room(survey::Survey, text::String)::String
    template = template_for(survey, text)
    marks = count(byte -> Runtime.HOME_MARK <= byte <= Runtime.JULIA_MARK, codeunits(template))
    (marks == 0 || !isvalid(text)) && return text
    roomy = text * "\0"^(marks * Runtime.PATH_MAX)
    push!(survey.corrections, :(fill_in_folders($(Ref(roomy))[], $template)))
    survey.paths += 1
    return roomy
end

"""
Julia's own objects lead everywhere. A `SubString` and a `Regex` depend on the length of their text.
"""
function is_closed(@nospecialize(value::Any))::Bool
    value isa Union{Tuple, NamedTuple, Pair, DenseArray, Ref} && return false
    return typeof(value).name.module === Core || value isa Union{SubString, Regex}
end

function visit_elements!(survey::Survey, @nospecialize(storage::Any), depth::Int)
    type = element_type(storage)
    (isbitstype(type) || Base.isbitsunion(type)) && return
    for index in 1:element_count(storage)
        has_element(storage, index) || continue
        old = element(storage, index)
        new = visit!(survey, old, depth)
        new === old || when_needed(setindex!, storage, new, index)
    end
end

"A trimmed image can hash only keys whose type is known."
function plan_rehash!(survey::Survey, @nospecialize(table::Any))
    Runtime.TRIMMED && !(table isa Dict{String}) && return
    push!(survey.corrections, :(rehash($table)))
end

function visit_fields!(survey::Survey, @nospecialize(value::Any), depth::Int)
    type = typeof(value)
    fields = Any[]
    has_changed = false
    for index in 1:nfields(value)
        isdefined(value, index) || continue
        paths = survey.paths
        old = getfield(value, index)
        new = visit!(survey, old, depth)
        push!(fields, new)
        are_keys = value isa AbstractDict && (fieldname(type, index) === :keys || value isa IdDict)
        are_keys && survey.paths > paths && when_needed(plan_rehash!, survey, value)
        has_changed |= new !== old
        # The compiler relies on a constant field as it does on a constant.
        can_be_set = new !== old &&
            ismutable(value) &&
            !isconst(type, index) &&
            !Base.isfieldatomic(type, index)
        can_be_set && setfield!(value, index, new)
    end
    (ismutable(value) || !has_changed) && return value
    return ccall(:jl_new_structv, Any, (Any, Ptr{Any}, UInt32), type, fields, length(fields))
end

"Look through `value` for paths. Returns its replacement. What is mutable is changed in place."
function visit!(survey::Survey, @nospecialize(value::Any), depth::Int)
    if value isa String || value isa Symbol
        text = value isa String ? value : String(value::Symbol)
        survey.paths += holds(text, Runtime.SETTINGS.build_root)
        is_suspect = holds(text, survey.units)
        for (folder, _) in survey.folders
            is_suspect |= holds(text, folder)
        end
        return is_suspect && value isa String ? when_needed(with_room, survey, text) : value
    end
    (depth > DEEPEST || isbits(value) || is_closed(value)) && return value
    if ismutable(value)
        haskey(survey.seen, value) && return value
        survey.seen[value] = value
    end
    is_storage(value) || return visit_fields!(survey, value, depth + 1)
    visit_elements!(survey, value, depth + 1)
    return value
end

function replace_global(mod::Module, name::Symbol, @nospecialize(value::Any))
    if isconst(mod, name)
        CAN_REDEFINE || return
        Base.delete_binding(mod, name)
        Core.eval(mod, :(global $name::$(typeof(value))))
    end
    Core.eval(mod, :($name = $(QuoteNode(value))))
end

function visit_module!(survey::Survey, mod::Module)
    for name in names(mod; all = true)
        is_data = name !== Base.Docs.META && isdefined(mod, name) && !Base.isdeprecated(mod, name)
        is_data || continue
        value = getglobal(mod, name)
        if value isa Module
            is_own = value !== mod && parentmodule(value) === mod && nameof(value) === name
            is_own && visit_module!(survey, value)
        else
            new = visit!(survey, value, 0)
            new === value || when_needed(replace_global, mod, name, new)
        end
    end
end

const CPU_SUMMARY = Base.PkgId(Base.UUID("2a0fbf3d-bb9c-48f3-b0a9-814d99fd7ab9"), "CPUSummary")

"Up to version 0.2.6 that package has no `nc`, and sees to this itself."
function plan_core_counts!(survey::Survey, summary::Module)
    all(name -> isdefined(summary, name), (:nc, :syst, :_get_num_cores)) || return
    Runtime.include_part("core_counts.jl")
    preferences = Base.get_preferences(CPU_SUMMARY.uuid)
    cores = haskey(preferences, "nc") ? 0 : :($(summary._get_num_cores)())
    threads = haskey(preferences, "syst") ? 0 : :(Sys.CPU_THREADS)
    push!(survey.corrections, :(count_cores($summary, $cores, $threads)))
end

"Give the runtime its `correct_constants` method."
function plan_corrections(request::Request)
    corrections = Expr[]
    if request.builders_folders !== nothing
        survey = Survey(request.builders_folders)
        Runtime.SETTINGS.home_length = sizeof(request.builders_folders.home)
        stock = stock_modules(request.root)
        for mod in Base.loaded_modules_order
            mod in stock || visit_module!(survey, mod)
        end
        has_summary = !Runtime.TRIMMED && Base.root_module_exists(CPU_SUMMARY)
        has_summary && when_needed(plan_core_counts!, survey, Base.root_module(CPU_SUMMARY))
        corrections = survey.corrections
    end
    Core.eval(Runtime, Expr(:(=), :(correct_constants()), Expr(:block, corrections..., nothing)))
end

end
