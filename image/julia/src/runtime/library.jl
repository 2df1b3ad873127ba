# Part of `JlkilnRuntime`: what `embedded/library` calls in a shared library's image.

# Julia's first thread stays here. Timers and I/O need it to run the event loop, whichever thread
# waits for them.
Base.@ccallable function jlkiln_serve()::Cvoid
    while true
        wait()
    end
end

# A call that only shows that this thread can enter Julia.
Base.@ccallable function jlkiln_enter()::Cvoid
    GC.safepoint()
    return nothing
end
