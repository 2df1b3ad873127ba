"Has `jl_emit_native` compile the new code, whatever it is given."
module Emitting

using ..Layouts: Layout
using ..Trampolines: redirect
using ..WriterPlan: EXTERNAL_LINKAGE, PLAN

function emit_native(::Ptr{Cvoid}, into::Ptr{Cvoid}, parameters::Ptr{Cvoid}, ::Cint)::Ptr{Cvoid}
    return ccall(
        PLAN.emit_native,
        Ptr{Cvoid},
        (Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint),
        PLAN.new_code,
        into,
        parameters,
        EXTERNAL_LINKAGE,
    )
end

function redirect_emit_native(layout::Layout)
    emit = @cfunction(emit_native, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid}, Cint))
    PLAN.emit_native = redirect(layout, :jl_emit_native, emit)
end

end
