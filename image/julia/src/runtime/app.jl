# Part of `JlkilnRuntime`: how an app starts.

"Run the executable of this name, or with `\"\"` the app's own. The image process adds the method."
function entry end

const EXECUTABLE_OPTION = "--executable="

"""
Set `ARGS` and `PROGRAM_FILE` from what an app's launcher passes, and return the executable's name.

The launcher may name an executable. It then passes its own path, and the user's arguments.
"""
function take_app_arguments(arguments::Vector)::String
    append!(empty!(ARGS), arguments)
    executable = ""
    if startswith(first(ARGS), EXECUTABLE_OPTION)
        executable = popfirst!(ARGS)[sizeof(EXECUTABLE_OPTION) + 1:end]
    end
    setglobal!(Base, :PROGRAM_FILE, popfirst!(ARGS))
    return executable
end

function run_app()::Cint
    # Ctrl-C ends a script. Under `-e`, Julia would only throw once the code yields or allocates.
    Base.exit_on_sigint(true)
    executable = take_app_arguments(Core.ARGS)
    @static TRIMMED || start_waiting_modules()
    # A builder with no GPU only wants to see the packages start.
    haskey(ENV, "JLKILN_START_ONLY") && return 0
    return entry(executable, ARGS)
end

exit_code(result::Any)::Cint = result isa Integer ? result % Cint : Cint(0)
