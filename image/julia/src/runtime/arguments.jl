# Part of `JlkilnRuntime`: the command line. Julia starts an image's packages before it looks at
# that, where a script loads them afterwards.

"Whether the process is Julia's own program, and not one that embeds it."
function is_julias_program()::Bool
    return Sys.islinux() && endswith(unsafe_string(Base.JLOptions().julia_bin), "/julia")
end

"""
The words of the command line, and how many of them are the program and Julia's options. Only on
Linux.
"""
function command_line()::Tuple{Vector{String}, Int}
    # The kernel leaves the count on the stack, and the words after it.
    stack = unsafe_load(Ptr{Ptr{Int}}(find_symbol(C_NULL, "__libc_stack_end")))
    words = String[]
    for number in 1:unsafe_load(stack)
        push!(words, unsafe_string(unsafe_load(Ptr{Cstring}(stack), 1 + number)))
    end
    options = unsafe_load(Ptr{Cint}(find_symbol(C_NULL, "optind")))
    return words, min(Int(options), length(words))
end

"Each `-e`, `-E`, `-L` and `-m` of the command line, as its letter and then its text."
function commands()::Vector{String}
    found = String[]
    list = Base.JLOptions().commands
    while list != C_NULL && unsafe_load(list, length(found) + 1) != C_NULL
        push!(found, unsafe_string(unsafe_load(list, length(found) + 1)))
    end
    return found
end

"Give `ARGS` and `PROGRAM_FILE` the values that they will have in the script or the app."
function set_arguments()
    is_julias_program() || return
    words, options = command_line()
    arguments = words[options + 1:end]
    isempty(arguments) && return
    @static if TRIMMED
        take_app_arguments(arguments)
    else
        runs_script = all(startswith('L'), commands())
        runs_script && setglobal!(Base, :PROGRAM_FILE, popfirst!(arguments))
        append!(empty!(ARGS), arguments)
    end
end
