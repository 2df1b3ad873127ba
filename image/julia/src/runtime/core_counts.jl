# Part of `JlkilnRuntime`, in an image that holds CPUSummary.jl.
#
# That package notes the machine's cores when it is precompiled, and Polyester, LoopVectorization
# and Octavian size their thread pools by them. On stock Julia that is the user's machine. Where
# this one differs from the builder, the counts are defined anew, and the code that depends on them
# is compiled again on first use.

function count_cores(summary::Module, cores::Int, threads::Int)
    is_precompiling() && return
    # A count that the project has set as a preference comes in as 0, and stays.
    cores in (0, summary.nc::Int) || redefine_count(summary, (:num_cores, :num_l1cache), cores)
    threads in (0, summary.syst::Int) || redefine_count(summary, (:sys_threads,), threads)
end

function redefine_count(summary::Module, names::Tuple, count::Int)
    for name in names
        Core.eval(summary, :($name() = static($count)))
    end
end
