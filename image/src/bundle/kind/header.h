/* Written by jlkiln, from the project's Base.@ccallable functions. */
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Starts Julia. The first call of any function does so too, from any thread. */
void {start}(void);

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
