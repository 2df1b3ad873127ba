"""
Tries a chained image that has just been linked. This runs before any package's `__init__`, so that
what fails here is the chain and not the project.
"""
module Probe

using Core: CodeInstance, MethodInstance
using ..Chain: donor_field, stored_donors
using ..Facts: is_well_defined
using ..RawMemory: Address, file_at

const Compiler = Core.Compiler

"How many functions of each donor are searched for one that is safe to call."
const SEARCHED = 1500

const SAMPLES = IdDict{Any, Any}(
    Int => 3,
    UInt => UInt(3),
    Float64 => 1.5,
    Bool => true,
    Char => 'a',
    String => "kiln",
    Symbol => :kiln,
    UInt8 => 0x03,
    UInt32 => UInt32(3),
    Float32 => 1.5f0,
)

check(holds::Bool, what::String) = holds ? nothing : error(what)

function lies_in(entry::CodeInstance, path::String)
    place = file_at(Address(entry.specptr))
    return place !== nothing && endswith(first(place), path)
end

"A function and arguments for `instance`, if all of its types have an obvious value."
function sample_call(instance::MethodInstance)::Union{Vector{Any}, Nothing}
    instance.specTypes isa DataType || return nothing
    call = Any[]
    for type in instance.specTypes.parameters
        if haskey(SAMPLES, type)
            push!(call, SAMPLES[type])
        elseif type isa DataType && isdefined(type, :instance)
            push!(call, type.instance)
        elseif type isa DataType &&
                type <: Type &&
                isassigned(type.parameters, 1) &&
                type.parameters[1] isa DataType
            push!(call, type.parameters[1])
        elseif type isa DataType && type <: Vector && isconcretetype(type)
            push!(call, type())
        else
            return nothing
        end
    end
    return call
end

"Whether the compiler has shown that a call ends, changes nothing, and at worst throws."
function is_harmless(purity_bits::UInt32)::Bool
    effects = Compiler.decode_effects(purity_bits)
    return is_well_defined(effects) &&
        Compiler.is_effect_free(effects) &&
        Compiler.is_terminates(effects)
end

const HARMLESS = IdDict{Any, Any}()

function is_harmless(entry::CodeInstance)::Bool
    bits = entry.ipo_purity_bits
    return haskey(HARMLESS, bits) ? HARMLESS[bits] : (HARMLESS[bits] = is_harmless(bits))
end

"Call the machine code of `entry` itself, and not whatever dispatch would choose."
function call_directly(entry::CodeInstance, call::Vector{Any})
    arguments = call[2:end]
    return ccall(
        entry.invoke,
        Any,
        (Any, Ptr{Any}, UInt32, Any),
        call[1],
        arguments,
        length(arguments),
        entry,
    )
end

"The debug information at the code's address must name the method that the image has for it."
function check_name(entry::CodeInstance)
    frames = ccall(:jl_lookup_code_address, Any, (Ptr{Cvoid}, Cint), entry.specptr, false)
    name = frames[end][1]
    method = entry.def.def
    check(
        name === method.name || occursin(String(name), String(method.name)),
        "$name is in the place of $method",
    )
end

function is_method(entry::Any)::Bool
    return entry isa CodeInstance && entry.def isa MethodInstance && entry.def.def isa Method
end

"""
Check where the donor's first and last methods lie, and call one if any is safe. Returns whether one
was.
"""
function try_donor(description::Core.SimpleVector)::Bool
    path = donor_field(description, :path)
    entries = donor_field(description, :code_instances)
    for number in (findfirst(is_method, entries), findlast(is_method, entries))
        number === nothing && return false
        check(lies_in(entries[number], path), "a function of $path has no code there")
        check_name(entries[number])
    end
    world = Base.get_world_counter()
    for number in 1:min(length(entries), SEARCHED)
        entry = entries[number]
        (entry isa CodeInstance && is_harmless(entry) && is_method(entry)) || continue
        call = entry.min_world <= world <= entry.max_world ? sample_call(entry.def) : nothing
        call === nothing && continue
        result = try
            call_directly(entry, call)
        catch
            continue
        end
        check(result isa entry.rettype, "a function of $path returned the wrong type")
        return true
    end
    return false
end

function try_backtrace()
    frames = try
        invokelatest(open, "")
    catch
        stacktrace(catch_backtrace())
    end
    return check(
        any(frame -> frame.func === :systemerror && frame.line > 0, frames),
        "a backtrace lost its frames",
    )
end

"The collector must keep what donors' code has allocated, and what their slots refer to."
function try_collector()
    words = split(repeat("fired clay ", 1000))
    GC.gc()
    return check(
        join(words, ' ') * " " == repeat("fired clay ", 1000),
        "the collector freed live objects",
    )
end

function main()
    donors = stored_donors()
    try_collector()
    called = count(try_donor, donors)
    try_backtrace()
    println(stderr, "The image starts. Donors checked: $(length(donors)), called: $called.")
end

end
