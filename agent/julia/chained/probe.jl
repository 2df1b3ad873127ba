# Tries a chained image that has just been linked. `runtime.jl` runs this before any package's `__init__`,
# so that what fails here is the chain and not the project.

Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

using Core: CodeInstance, MethodInstance

const Compiler = Core.Compiler

"How many functions of each donor are looked at, and how many of those are called."
const INSPECTED, CALLED = 60, 3

const SAMPLES = IdDict{Any,Any}(Int => 3, UInt => UInt(3), Float64 => 1.5, Bool => true, Char => 'a',
    String => "kiln", Symbol => :kiln, UInt8 => 0x3, UInt32 => UInt32(3), Float32 => 1.5f0)

check(holds::Bool, what::String)::Nothing = holds ? nothing : error(what)

function file_at(address::Ptr{Cvoid})::String
    found = fill(Ptr{UInt8}(0), 4)
    is_known = ccall(:dladdr, Cint, (Ptr{Cvoid}, Ptr{Ptr{UInt8}}), address, found) != 0
    return is_known ? unsafe_string(found[1]) : ""
end

"A function and arguments for `instance`, if all of its types have an obvious value."
function sample_call(instance::MethodInstance)::Union{Vector{Any},Nothing}
    instance.specTypes isa DataType || return nothing
    call = Any[]
    for type in instance.specTypes.parameters
        if haskey(SAMPLES, type)
            push!(call, SAMPLES[type])
        elseif type isa DataType && isdefined(type, :instance)
            push!(call, type.instance)
        else
            return nothing
        end
    end
    return call
end

"Whether the compiler has shown that a call ends, and changes nothing."
function is_harmless(entry::CodeInstance)::Bool
    effects = Compiler.decode_effects(entry.ipo_purity_bits)
    return Compiler.is_effect_free(effects) && Compiler.is_terminates(effects) && Compiler.is_nothrow(effects)
end

"Call the machine code of `entry` itself, and not whatever dispatch would choose."
function call_directly(entry::CodeInstance, call::Vector{Any})::Any
    arguments = call[2:end]
    return ccall(entry.invoke, Any, (Any, Ptr{Any}, UInt32, Any), call[1], arguments, length(arguments), entry)
end

"The debug information at the code's address must name the method that the image has for it."
function check_name(entry::CodeInstance)::Nothing
    frames = ccall(:jl_lookup_code_address, Any, (Ptr{Cvoid}, Cint), entry.specptr, false)
    name = frames[end][1]
    method = entry.def.def
    check(name === method.name || occursin(String(name), String(method.name)), "$name is in the place of $method")
    return nothing
end

"Returns the number of functions that were called."
function try_donor(description::Core.SimpleVector)::Int
    path = description[1]
    entries = description[8]
    world = Base.get_world_counter()
    is_named = false
    called = 0
    for number in 1:max(1, length(entries) ÷ INSPECTED):length(entries)
        entry = entries[number]
        entry isa CodeInstance && entry.def isa MethodInstance && entry.def.def isa Method || continue
        check(endswith(file_at(entry.specptr), path), "a function of $path has no code there")
        is_named || check_name(entry)
        is_named = true
        called < CALLED && entry.min_world <= world <= entry.max_world && is_harmless(entry) || continue
        call = sample_call(entry.def)
        call === nothing && continue
        check(call_directly(entry, call) isa entry.rettype, "a function of $path returned the wrong type")
        called += 1
    end
    return called
end

function try_backtrace()::Nothing
    frames = try
        invokelatest(open, "")
    catch
        stacktrace(catch_backtrace())
    end
    return check(any(frame -> frame.func === :systemerror && frame.line > 0, frames), "a backtrace lost its frames")
end

"The collector must keep what donors' code has allocated, and what their slots refer to."
function try_collector()::Nothing
    words = split(repeat("fired clay ", 1000))
    GC.gc()
    return check(join(words, ' ') * " " == repeat("fired clay ", 1000), "the collector freed live objects")
end

let donors = getglobal(Base, Symbol("#jlkiln_chain"))[2]
    try_collector()
    called = sum(try_donor, donors)
    try_backtrace()
    println(stderr, "The image starts. $called functions of its $(length(donors)) donors were called.")
end
