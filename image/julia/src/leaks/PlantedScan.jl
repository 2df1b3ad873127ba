"Tries the scan and the repair on `Planted`."
module PlantedScan

using Core: MethodInstance
using ..Findings: findings
using ..Instances: all_methods, specialise
using ..JlkilnRuntime: restore_held_methods
using ..Planted: Planted
using ..Repair: repair!
using ..Scans: Scan, follow!, tainted_callers
using ..WriterRoots: is_cached_root, signature_roots

function scan_planted()
    scan = Scan("")
    planted = filter(method -> method.module === Planted, all_methods())
    filter!(method -> method.name in (:by_name, :by_text, :caller, :harmless), planted)
    union!(scan.roots, planted)
    follow!(scan, MethodInstance[specialise(method, method.sig) for method in planted])
    return scan, tainted_callers(scan)
end

"The first thing that does not work, or `nothing`."
function fault()::Union{String, Nothing}
    scan, tainted = scan_planted()
    symbols = sort!(String[leak.symbol for leak in findings(scan, tainted)])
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
    restore_held_methods()
    length(last(scan_planted())) == 3 || return "a repaired method could not be inferred again"
    return nothing
end

end
