"""
Loads the packages, keeps device code out, and leaves a clean process for Julia to write out at
exit.

Each kind of artifact is a module in `src/kinds`, with these functions:

- `define(request, packages)` gives the image what the kind needs, and returns its part of the reply.
- `entry_methods()` returns the methods that are called from outside the image.

`ChainedImage` and `WholeImage` each have `before_loading`, `scan_image`, `repair` and `hand_over`.
"""
module WriteImage

import ..JlkilnRuntime as Runtime
using ..Constants: plan_corrections
using ..CudaPackages: cache_module, cuda_module, renew_generators
using ..Facts: CACHES_GPU_CODE, CAN_LEAVE_OUT_STOCK_CODE
using ..Findings: findings, method_names
using ..Jlkiln: call, load
using ..OnDemand: when_needed
using ..Protocol: announce, reply
using ..WriterProcess: forget_build, leave
using ..WriterRequests: Request, Scanned

const KINDS = (sysimage = :Sysimage, app = :App, library = :SharedLibrary)

"""
Each module is loaded before any package, since the packages may invalidate the code that loads one.
"""
function main(request::Request)
    kind = load(KINDS[request.kind])
    backend = load(request.chain === nothing ? :WholeImage : :ChainedImage)
    Runtime.TRIMMED ? load(:Trimming) : foreach(load, (:Replay, :SourceFiles))
    # Only a deep scan keeps its leaks. A trimmed image has little of Julia's own code anyway.
    spares_stock_code = request.leaks === :keep && !Runtime.TRIMMED && CAN_LEAVE_OUT_STOCK_CODE
    stock_code = spares_stock_code ? load(:StockCode) : nothing

    call(backend, :before_loading, request)

    reply((; stage = "loading"))
    announce("load")
    packages = load_packages(request)
    invokelatest(plan_corrections, request)
    kind_reply = call(kind, :define, request, packages)
    end_runtime()
    starts = call(kind, :entry_methods)::Vector{Method}
    signatures = Runtime.TRIMMED ? Type[] : invokelatest(known_calls, request)

    reply((; stage = "scanning"))
    announce("scan")
    scanned = call(backend, :scan_image, request, starts, signatures)::Scanned
    invokelatest(report, request, scanned, kind_reply)
    request.leaks === :repair && call(backend, :repair, scanned)
    Runtime.TRIMMED && call(load(:Trimming), :prepare_trim, starts, request.layout)

    announce("compile")
    Runtime.TRIMMED || call(load(:SourceFiles), :prepare_source_files)
    forget_build()
    leave_out = spares_stock_code ?
        invokelatest(getglobal, stock_code, :leave_out) :
        Returns(nothing)
    call(backend, :hand_over, request)
    invokelatest(leave_out)
end

holds_kernels(package::Module)::Bool = nameof(package) === :JlkilnKernels

function load_packages(request::Request)
    settings = Runtime.SETTINGS
    settings.build_root = request.root
    settings.build_stdlib = Sys.STDLIB
    settings.name = request.name
    settings.kind = String(request.kind)
    settings.has_sources = request.has_sources
    settings.project_text = request.project_text
    packages = Module[Base.require(id) for id in request.packages]
    for package in packages
        holds_kernels(package) && call(package, :restore_inferred_code)
    end
    return packages
end

"Modules start in the order in which they were defined, so this one starts after every package."
function end_runtime()
    Core.eval(
        Runtime,
        :(
            module Started
                __init__() = $(Runtime.end_starting)()
            end
        ),
    )
end

"Precompile what is known to be called, and return the signatures."
function known_calls(request::Request)::Vector{Type}
    CACHES_GPU_CODE && cache_module() !== nothing && renew_generators(cuda_module())
    signatures = request.trace === nothing ? Type[] : call(load(:Replay), :replay, request.trace)
    if request.kind === :app
        precompile(Runtime.run_app, ())
        push!(signatures, Tuple{typeof(Runtime.run_app)})
    end
    return signatures
end

"Reply with what the image holds. The process ends here if no image is to be written."
function report(request::Request, scanned::Scanned, contents::Dict{String, Any})
    has_leaks = !isempty(scanned.tainted)
    contents["stage"] = "scanned"
    contents["loaded"] = String[string(id.uuid) for id in keys(Base.loaded_modules)]
    contents["donors"] = scanned.copies
    for package in values(Base.loaded_modules)
        holds_kernels(package) && (contents["kernels"] = call(package, :shipped_kernels))
    end
    if has_leaks
        contents["leaks"] = when_needed(findings, scanned.scan, scanned.tainted)
        request.leaks === :repair &&
            (contents["repaired"] = when_needed(method_names, scanned.tainted))
    end
    reply(contents)
    if request.leaks === :report || (request.leaks === :fail && has_leaks)
        leave()
    end
end

end
