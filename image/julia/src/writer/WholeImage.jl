"The steps of `WriteImage` for an image that Julia compiles whole."
module WholeImage

using Base: IdSet
using Core: MethodInstance
using ..Instances: all_methods, has_native_code, specialise, unset!
using ..JlkilnRuntime: TRIMMED
using ..OnDemand: when_needed
using ..Repair: repair!
using ..Scans: Scan, Tainted, follow!, is_stock, mentions_package, tainted_callers
using ..WriterProcess: is_own
using ..WriterRequests: Request, Scanned
using ..WriterRoots: is_cached_root, signature_roots

before_loading(::Request) = nothing

"Scan all that Julia's writer will take. `starts` are called from outside the image."
function scan_image(request::Request, starts::Vector{Method}, ::Vector{Type})
    if request.leaks === :ignore
        return when_needed(nothing_scanned)::Scanned
    end
    scan = scan_from(request.root, MethodInstance[specialise(start, start.sig) for start in starts])
    return Scanned(scan, tainted_callers(scan), [])
end

nothing_scanned() = Scanned(Scan(IdDict(), IdSet(), IdSet(), Set()), Tainted(), [])

function is_unscanned_root(scan::Scan, instance::MethodInstance)::Bool
    (haskey(scan.bodies, instance) || has_native_code(instance)) && return false
    is_cached_root(instance) || return false
    return !is_stock(scan, instance.def) || mentions_package(scan, instance.specTypes)
end

"Scan from `entries` alone in a trimmed image, and otherwise from everything that the writer takes."
function scan_from(root::String, entries::Vector{MethodInstance})::Scan
    scan = Scan(root)
    methods = all_methods()
    for method in methods
        is_stock(scan, method) && continue
        roots = TRIMMED && method.name !== :__init__ ? MethodInstance[] : signature_roots(method)
        if isempty(roots) && method.name === :__init__ && method.nargs == 1
            push!(roots, specialise(method, method.sig))
        end
        isempty(roots) || push!(scan.roots, method)
        append!(entries, roots)
    end
    follow!(scan, entries)
    # Inference leaves cache entries behind, and the writer takes those as roots too.
    while !TRIMMED
        pending = MethodInstance[]
        for method in methods, instance in Base.specializations(method)
            is_unscanned_root(scan, instance) && push!(pending, instance)
        end
        isempty(pending) && break
        follow!(scan, pending)
    end
    return scan
end

repair(scanned::Scanned) = repair!(scanned.scan, scanned.tainted)

"Keep the writer from compiling this program into the image."
function hand_over(::Request)
    for method in all_methods()
        # `StockCode` runs while the image is written.
        (is_own(method.module) && nameof(method.module) !== :StockCode) || continue
        for instance in Base.specializations(method)
            isdefined(instance, :cache) && unset!(instance, :cache)
        end
        isdefined(method, :source) && unset!(method, :source)
    end
end

end
