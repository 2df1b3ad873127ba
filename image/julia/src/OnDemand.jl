"Sparing a process the compiling of code that it does not run."
module OnDemand

"Call `f`, which is compiled only now, and not along with the caller. Most builds never reach it."
when_needed(f::Function, arguments::Any...) = invokelatest(f, arguments...)

end
