# Finds out whether the scan and the repair work on this Julia, by trying them on planted leaks. It
# replies with the first thing that does not, if there is any.

"Stands for a package. Its IR is in a form that every LLVM since 15 reads."
module Planted

const IR = """
    declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
    define i32 @entry() alwaysinline {
        %value = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        ret i32 %value
    }"""

@noinline by_name()::Nothing = ccall("llvm.nvvm.membar.cta", llvmcall, Cvoid, ())
by_text()::Int32 = Base.llvmcall((IR, "entry"), Int32, Tuple{})
caller()::Int = (by_name(); 1)
harmless(x::Float64)::Float64 = ccall("llvm.sqrt.f64", llvmcall, Float64, (Float64,), x)

end

module JlkilnSelfTest

Base.Experimental.@compiler_options optimize = 0 max_methods = 1

when_needed(f::Function, arguments::Any...)::Any = invokelatest(f, arguments...)

include("../protocol.jl")
include("../runtime.jl")
const Runtime = JlkilnRuntime

function scan_planted()::Tuple{Any,IdDict}
    scan = Scan()
    planted = filter(method -> method.module === Main.Planted, all_methods())
    filter!(method -> method.name in (:by_name, :by_text, :caller, :harmless), planted)
    union!(scan.roots, planted)
    follow!(scan, MethodInstance[specialise(method, method.sig) for method in planted])
    return scan, tainted_callers(scan)
end

function fault()::Union{String,Nothing}
    scan, tainted = scan_planted()
    symbols = sort!(String[leak["symbol"] for leak in findings(scan, tainted)])
    symbols == ["llvm.nvvm.membar.cta", "llvm.nvvm.read.ptx.sreg.tid.x"] ||
        return "of two planted leaks, it reported $(length(symbols))"
    length(tainted) == 3 || return "it did not follow a call to a planted leak"
    foreach(signature_roots, scan.roots)
    foreach(is_cached_root, keys(scan.bodies))

    repair!(scan, tainted)
    for instance in keys(tainted)
        isdefined(instance.def, :source) && return "the repair did not take a method's source away"
        is_cached_root(instance) && return "the repair did not take a method's inferred code away"
    end
    Runtime.restore_held_methods()
    length(last(scan_planted())) == 3 || return "a repaired method could not be inferred again"
    return nothing
end

function main(request::Request)::Nothing
    outcome = try
        for file in ("symbols.jl", "llvm.jl", "inference.jl", "repair.jl")
            include(joinpath(@__DIR__, file))
        end
        invokelatest(fault)
    catch exception
        "it threw " * first(split(sprint(showerror, exception), '\n'))
    end
    return reply(request, Dict{String,Any}("fault" => outcome))
end

end

JlkilnSelfTest.main(JlkilnSelfTest.read_request(ARGS[1]))
