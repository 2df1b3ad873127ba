"Finds out whether the scan and the repair work on this Julia. It replies with what does not."
module SelfTest

using ..Jlkiln: Jlkiln, call, load
using ..Protocol: reply

struct Request end

function main(::Request)
    # The scan then runs as it does in an image process.
    Core.eval(Jlkiln, :(Base.Experimental.@compiler_options optimize = 0 max_methods = 1))
    fault = try
        call(load(:PlantedScan), :fault)
    catch exception
        "it threw " * first(split(sprint(showerror, exception), '\n'))
    end
    reply(fault)
end

end
