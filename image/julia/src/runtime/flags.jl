# Part of `JlkilnRuntime`: the flags under which stock Julia compiles packages anew. An image's
# machine code would ignore them.

function require_fitting_flags()
    options = Base.JLOptions()
    flag = options.check_bounds == 1 && !SETTINGS.checks_bounds ?
        "--check-bounds=yes" :
        options.code_coverage != 0 ?
            "--code-coverage" :
            options.malloc_log != 0 ? "--track-allocation" : ""
    # What a precompile process writes is only ever loaded with this image.
    isempty(flag) || is_precompiling() || invokelatest(Rarely.start_without_image, flag)
end

"Few starts need this code, so it is interpreted, and takes no room in the image."
module Rarely
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

using ..JlkilnRuntime: SETTINGS, command_line, is_julias_program, is_sysimage, refuse

"`options` without those that name a sysimage."
function without_image(options::Vector{String})::Vector{String}
    kept = String[]
    while !isempty(options)
        option = popfirst!(options)
        if option in ("-J", "--sysimage")
            popfirst!(options)
        elseif !startswith(option, "-J") && !startswith(option, "--sysimage=")
            push!(kept, option)
        end
    end
    return kept
end

"""
Become a stock Julia that finds the same packages, as sources. Refuse to start where there can be
none.
"""
function start_without_image(flag::String)
    # It is still set if the image was named in some other way, and has been loaded again.
    has_tried = get(ENV, "JLKILN_WITHOUT_IMAGE", "") == string(getpid())
    if is_sysimage() && SETTINGS.has_sources && is_julias_program() && !has_tried
        words, count = command_line()
        ENV["JLKILN_WITHOUT_IMAGE"] = getpid()
        ENV["JULIA_LOAD_PATH"] = join(LOAD_PATH, ':')
        ENV["JULIA_DEPOT_PATH"] = join(DEPOT_PATH, ':')
        arguments = append!(without_image(words[1:count]), words[count + 1:end])
        replace_process(unsafe_string(Base.JLOptions().julia_bin), arguments)
    end
    return refuse(
        "the code in this image was compiled without `$flag`, and would ignore it. " *
            "Leave that flag out, or run the packages on a Julia without this image.",
    )
end

"It returns only if `program` cannot be started."
function replace_process(program::String, arguments::Vector{String})
    # Julia blocks the signals that its own thread waits for, and a new program would inherit that.
    SIG_SETMASK = 2
    ccall(
        :pthread_sigmask,
        Cint,
        (Cint, Ptr{UInt64}, Ptr{Cvoid}),
        SIG_SETMASK,
        zeros(UInt64, 16),
        C_NULL,
    )
    ccall(:execv, Cint, (Cstring, Ptr{Cstring}), program, arguments)
end

end
