"Keeps each leak, and all that reaches it, from the writer of a whole image."
module Repair

using Core: MethodInstance
using ..Instances: cache_entries, code_instances, unset!
using ..JlkilnRuntime: HELD
using ..Scans: Scan, Tainted

"Make the writer see no reason to compile `instance`, and no code of it to inline."
function forget_inference!(instance::MethodInstance)
    entries = code_instances(instance)
    for entry in entries
        unset!(entry, :inferred)
        setfield!(entry, :precompile, false, :monotonic)
    end
    # With no entry at all, it is inferred afresh at run time. Entries that a GPU compiler owns must
    # stay.
    length(entries) == length(cache_entries(instance)) && unset!(instance, :cache)
end

"""
Keep the tainted instances out of the native code of a whole image.

A cached instance only needs forgetting. A method that the writer takes by its signature also gives
its source to the runtime, which hands it back at start-up, so that a GPU compiler can still infer
it.
"""
function repair!(scan::Scan, tainted::Tainted)
    for instance in keys(tainted)
        method = instance.def::Method
        forget_inference!(instance)
        if method in scan.roots && isdefined(method, :source)
            push!(HELD, method => method.source)
            unset!(method, :source)
        end
    end
end

end
