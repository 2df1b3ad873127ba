# For `Base.CoreLogging` in a trimmed image. Any logger may stand behind `@warn`, so its calls are
# dynamic. Here there is one, which writes each message to stderr.

struct TrimmedLogger <: AbstractLogger end

@inline function current_logger_for_env(level::LogLevel, ::Any, source::Any)
    # The messages of `tempdir` and its kin show exceptions, which cannot be trimmed.
    source === Base.Filesystem && return nothing
    return level.level < Info.level ? nothing : TrimmedLogger()
end

shouldlog(::TrimmedLogger, ::Any, ::Any, ::Any, ::Any) = true

function handle_message_nothrow(
    ::TrimmedLogger,
    level::LogLevel,
    message::Any,
    ::Any,
    ::Any,
    ::Any,
    ::Any,
    ::Any;
    values...,
)
    name = level >= Error ? "Error" : level >= Warn ? "Warning" : "Info"
    print(Core.stderr, "[ ", name, ": ", message, "\n")
    map(
        (key, value) -> print(Core.stderr, "  ", key, " = ", value, "\n"),
        keys(values),
        Tuple(NamedTuple(values)),
    )
    return nothing
end

# Julia calls this if working out a message throws.
function logging_error(
    ::TrimmedLogger,
    ::Any,
    ::Any,
    ::Any,
    ::Any,
    ::Any,
    ::Any,
    @nospecialize(::Any),
    ::Bool,
)
    print(Core.stderr, "[ Error: a message could not be logged\n")
    return nothing
end
