"""
Keeping the machine code of the package images that the image process loads.

Julia 1.11 ignores that code while it writes a sysimage, but not while it writes a package image. So it is told that it does the latter, for just as long as it restores each one. For any longer, it would run the packages' `__init__`s.
"""
module PackageCode

using ..Layouts: Layout
using ..Libraries: Library, loaded_libraries, writable_ranges
using ..RawMemory: Address, pointer_at, symbol

const RESTORE_IMAGE = Ref(C_NULL)
const RESTORE_CACHE = Ref(C_NULL)
const INCREMENTAL = Ref(Address(0))

function while_incremental(restore::Function)::Address
    unsafe_store!(INCREMENTAL[], 1)
    try
        return restore()
    finally
        unsafe_store!(INCREMENTAL[], 0)
    end
end

function restore_image(file::Address, needs::Address, info::Cint, name::Address, no_code::Cint)
    original = RESTORE_IMAGE[]
    return while_incremental() do
        @ccall $original(
            file::Address,
            needs::Address,
            info::Cint,
            name::Address,
            no_code::Cint,
        )::Address
    end
end

"This is for a cache with no machine code, after which Julia would ignore that of every later one."
function restore_cache(file::Address, needs::Address, info::Cint, name::Address)
    original = RESTORE_CACHE[]
    return while_incremental() do
        @ccall $original(file::Address, needs::Address, info::Cint, name::Address)::Address
    end
end

"Base looks up a C function on its first call, and keeps the address in a variable."
function make_base_look_up(library::Union{String, Nothing})
    absent = Base.PkgId("Absent")
    try
        @lock Base.require_lock Base._include_from_serialized(absent, "/absent", library, Any[])
    catch exception
        exception isa ErrorException || rethrow()
    end
end

"Put `replacement` in each such variable for `name`. Returns the original."
function redirect_in_base(stock::Library, name::Symbol, replacement::Ptr{Cvoid})::Ptr{Cvoid}
    original = symbol(unsafe_load(cglobal(:jl_libjulia_internal_handle, Ptr{Cvoid})), name)
    for range in writable_ranges(stock), place in range
        pointer_at(Address(place)) == original && unsafe_store!(Ptr{Address}(place), replacement)
    end
    return original
end

"If this has no effect, `Donors` finds that the code is missing."
function keep_package_code(layout::Layout)
    INCREMENTAL[] = cglobal(:jl_options, UInt8) + layout.incremental_option
    foreach(make_base_look_up, ("/absent", nothing))
    stock = first(loaded_libraries(layout))
    for_image = @cfunction(restore_image, Address, (Address, Address, Cint, Address, Cint))
    for_cache = @cfunction(restore_cache, Address, (Address, Address, Cint, Address))
    RESTORE_IMAGE[] = redirect_in_base(stock, :ijl_restore_package_image_from_file, for_image)
    RESTORE_CACHE[] = redirect_in_base(stock, :ijl_restore_incremental, for_cache)
end

end
