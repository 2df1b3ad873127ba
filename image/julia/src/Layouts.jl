"Julia's private memory layouts. `embedded/layout` has the numbers, and says what each means."
module Layouts

struct ImageLayout
    header::Int
    shards::Int
    task_variables::Int
    small_types::Int
    version::Int
    task_variable_count::Int
    small_types_size::Int
end

struct ShardLayout
    size::Int
    slots::Int
    slot_ids::Int
    slot_origin::Union{Int, Nothing}
end

struct HeapLayout
    section_alignments::Vector{Int}
    loaded_heaps::Int
end

struct CodeInstanceLayout
    invoke::Int
    specptr::Int
    flags::Int
    ready::Int
end

struct TrampolineLayout
    prefix::Vector{Int}
    load::Vector{Int}
end

struct Layout
    image::ImageLayout
    shard::ShardLayout
    heap::HeapLayout
    code_instance::CodeInstanceLayout
    trampoline::TrampolineLayout
    binding_value::Int
    incremental_option::Union{Int, Nothing}
end

end
