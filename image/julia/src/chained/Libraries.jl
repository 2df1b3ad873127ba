"Reading the tables of the sysimage and the package images that Julia has loaded."
module Libraries

using ..Layouts: Layout
using ..RawMemory: Address, address_of, file_at, int32_at, int_at, pointer_at, symbol

"A sysimage or package image that Julia has loaded."
struct Library
    file::String
    owner::Module
    base::Address
    image::Address
    heap::Address
    heap_size::Int
end

function expect(holds::Bool, library::Library, what::String)
    holds || error("the tables of $(nameof(library.owner))'s image are not as expected: $what")
end

"The start and end of each image's and each cache's objects. Julia's own sysimage was loaded first."
function loaded_heaps(layout::Layout)::Vector{Pair{Address, Address}}
    list = cglobal(:jl_linkage_blobs, UInt8)
    bounds = pointer_at(list + layout.heap.loaded_heaps)
    return [
        pointer_at(bounds + 8index) => pointer_at(bounds + 8(index + 1))
        for index in 0:2:int_at(list) - 1
    ]
end

"A cache that has no machine code is no library, and is read into ordinary memory."
function heaps_without_code(layout::Layout)::Vector{Pair{Address, Address}}
    return filter(heap -> file_at(first(heap)) === nothing, loaded_heaps(layout))
end

function loaded_libraries(layout::Layout)::Vector{Library}
    modules = append!(Module[Base], Base.loaded_modules_array())
    libraries = Library[]
    for (heap, heap_end) in loaded_heaps(layout)
        place = file_at(heap)
        place === nothing && continue
        file, base = place
        handle = Base.Libc.Libdl.dlopen(file)
        owner = modules[findfirst(mod -> heap <= address_of(mod) < heap_end, modules)]
        size = int_at(symbol(handle, :jl_system_image_size))
        push!(libraries, Library(file, owner, base, symbol(handle, :jl_image_pointers), heap, size))
    end
    return libraries
end

function read_header(library::Library, layout::Layout)
    header = pointer_at(library.image + layout.image.header)
    expect(int32_at(header) == layout.image.version, library, "their version")
    return (
        shards = int32_at(header, 1),
        functions = int32_at(header, 2),
        slots = int32_at(header, 3),
    )
end

function shards(library::Library, layout::Layout)::Vector{Address}
    first_shard = pointer_at(library.image + layout.image.shards)
    size = layout.shard.size
    return Address[
        first_shard + size * index
        for index in 0:read_header(library, layout).shards - 1
    ]
end

"The stub copies these from the new image to each donor, so Julia must have made them alike in all."
function check_shared_runtime(library::Library, stock::Library, layout::Layout)
    image = layout.image
    own_variables = pointer_at(library.image + image.task_variables)
    stock_variables = pointer_at(stock.image + image.task_variables)
    for index in 0:image.task_variable_count - 1
        is_same = int_at(pointer_at(own_variables + 8index)) ==
            int_at(pointer_at(stock_variables + 8index))
        expect(is_same, library, "the way to the current task")
    end
    types = pointer_at(library.image + image.small_types)
    size = image.small_types_size
    difference = ccall(
        :memcmp,
        Cint,
        (Address, Address, Csize_t),
        types,
        cglobal(:jl_small_typeof, UInt8),
        size,
    )
    return expect(difference == 0, library, "the small types")
end

"Where the section of the heap with a word for each function lies, and how many words it has."
function function_section(library::Library, layout::Layout)::Tuple{Address, Int}
    offset = 0
    size = 0
    for alignment in layout.heap.section_alignments
        offset += size
        expect(0 <= offset < library.heap_size, library, "the sections of the heap")
        size = int_at(library.heap + offset)
        offset = cld(offset + 8, alignment) * alignment
    end
    return library.heap + offset, size ÷ 8
end

"A part of a library's file that is loaded, from its ELF program header."
struct Segment
    start::Address
    offset::Int
    size_in_file::Int
    size_in_memory::Int
    is_writable::Bool
end

function segments(library::Library)::Vector{Segment}
    PT_LOAD = 1
    PF_W = 2
    found = Segment[]
    headers = library.base + int_at(library.base + 32)
    for index in 0:(int32_at(library.base + 56) % UInt16) - 1
        header = headers + 56index
        int32_at(header) == PT_LOAD || continue
        start = library.base + int_at(header + 16)
        is_writable = int32_at(header, 1) & PF_W != 0
        push!(
            found,
            Segment(
                start,
                int_at(header + 8),
                int_at(header + 32),
                int_at(header + 40),
                is_writable,
            ),
        )
    end
    return found
end

"Where the bytes at `at` lie in the library's file."
function file_offset(library::Library, at::Address)::Int
    for segment in segments(library)
        inside = Int(at) - Int(segment.start)
        0 <= inside < segment.size_in_file && return segment.offset + inside
    end
    error("no segment of $(library.file) holds its heap")
end

"The addresses of the library's variables, which are its writable words outside the heap."
function writable_ranges(library::Library)::Vector{StepRange{Int, Int}}
    heap = Int(library.heap)
    ranges = StepRange{Int, Int}[]
    for segment in segments(library)
        segment.is_writable || continue
        start = Int(segment.start)
        stop = start + segment.size_in_memory
        for (from, to) in (start => min(stop, heap), max(start, heap + library.heap_size) => stop)
            push!(ranges, 8cld(from, 8):8:to - 8)
        end
    end
    return ranges
end

"Where the heap holds its module's build id. Nothing rewrites that, neither Julia nor an installer."
function build_id_offset(library::Library, build_id::UInt64)::Int
    start = address_of(library.owner)
    offset = findfirst(offset -> int_at(start + offset - 1) % UInt64 == build_id, 1:1024)
    expect(offset !== nothing, library, "the build id")
    return Int(start - library.heap) + offset - 1
end

end
