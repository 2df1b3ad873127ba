"Keeping the machine code of the package images that the image process loads."
module PackageCode

using ..Layouts: Layout

"Julia keeps it unasked."
keep_package_code(::Layout) = nothing

end
