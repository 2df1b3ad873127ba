"What the hooks in Julia's image writer share."
module WriterPlan

using ..Chain: store_chain

"What the hooks need."
mutable struct Plan
    new_code::Vector{Any}
    donors::Vector{Any}
    create_native::Ptr{Cvoid}
    emit_native::Ptr{Cvoid}
    compiler_world::UInt
end

const PLAN = Plan([], [], C_NULL, C_NULL, 0)

"""
Code with this linkage calls into loaded images through slots, as a package image calls its
dependencies.
"""
const EXTERNAL_LINKAGE = Cint(1)

"Call this once the writer has made its code, since only then are its slots counted."
function conclude(object_slots::Integer, call_slots::Integer)
    store_chain(PLAN.donors, object_slots, call_slots)
    PLAN.new_code = []
end

end
