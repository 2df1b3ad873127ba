# For `Base` in a trimmed image.

# There is only one world, and no project to activate.
call_in_last_world(f::Any, arguments::Any...; keywords...) = f(arguments...; keywords...)
const invokelatest = call_in_last_world
@inline function invokelatest_gr(name::GlobalRef, arguments::Vararg{Any, N}; keywords...) where {N}
    return getglobal(name.mod, name.name)(arguments...; keywords...)
end
set_active_project(file::Union{AbstractString, Nothing}) = (ACTIVE_PROJECT[] = file)

# A script does not show these warnings either.
depwarn(::Any, ::Any; force::Bool = false) = nothing

# Only a message that is text already can be shown.
_assert_tostring(message::Any) = message isa String ? message : "(no text)"

# Core's own method converts the message through a dynamic call.
@eval Core function DomainError(@nospecialize(value::Any), @nospecialize(message::AbstractString))
    @noinline
    return $(Expr(:new, :DomainError, :value, :message))
end

# A trimmed program has Core's streams, which Base cannot otherwise switch to.
(stream::RedirectStdStream)(io::Core.CoreSTDOUT) = _redirect_io_global(io, stream.unix_fd)

# Base loops over the values, and so loses their types if they have more than a few.
function print(io::IO, values::Vararg{Any, N}) where {N}
    @lock io map(value -> print(io, value), values)
    return nothing
end
