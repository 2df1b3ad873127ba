# What most programs do with a GPU's arrays. `GpuWorkload` runs each line by itself, for each type of
# element and of array, with these names set:
#
#   T     the type of the elements
#   host  an `Array` of `T`
#   x, y  two `CuArray`s of the same values
#
# A line that defined a function would give a kernel that no image can hold.

Array(x)
copy(x)
copyto!(y, host)
copyto!(y, x)
fill!(similar(x), 1)
CUDA.zeros(T, size(x)...)
CUDA.ones(T, size(x)...)
x + y
x - y
x .* y
x ./ y
x .+ one(T)
T(2) * x
y .= x
y .+= x
abs.(x)
sum(x)
sum(abs2, x)
sum(x; dims = 1)
sum(x; dims = 2)
maximum(x)
maximum(abs, x)
minimum(x)
x == y
x .> one(T)
x[2:5]
x[:, 1]
x[x .> one(T)]
view(x, 2:5) .= zero(T)
vcat(x, y)
hcat(x, y)
permutedims(x)
cumsum(x; dims = 1)
ndims(x) == 1 && cumsum(x)
ndims(x) == 1 && sort(x)
ndims(x) == 1 && x' * y
ndims(x) == 2 && x * y
ndims(x) == 2 && x * y[:, 1]
sprint(show, MIME("text/plain"), x)
