/* The value and gradient of `$title`. Written by gradsmith, which it does not need.

   int value_and_grad($parameters);

   Each pointer is to an array in C order, and no result may overlap another array:

$about

   It returns 0 when it has written the value and the gradients. Otherwise they hold nothing of use:

       1  An index is out of range.
       2  A condition of the function, or an operator, does not accept these values.
       3  A size that depends on values is not as it was for the examples.
       4  There is no memory.

   Several threads may call it at once. Memory for the steps of loops is kept for later calls.
   It is C with GCC's extensions, and `-lm -pthread` links it. For speed, add
   `-O2 -march=native -fopenmp-simd`. Another compiler also needs `-fwrapv -fno-strict-aliasing`. */

#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-function"
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC optimize("wrapv", "no-strict-aliasing", "fp-contract=off", "no-math-errno", "no-trapping-math")
#endif
/* Only the entry point is visible outside a shared library. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#pragma GCC visibility push(hidden)

$definitions
int gs_is_interrupted(void) { return 0; }

#pragma GCC visibility pop

int value_and_grad($parameters) {
    gs_arena lasting = {0};
    char *const work = (char *)gs_take(&lasting, $work, 64);
    if (!work) return GS_NO_MEMORY;
    int failed;
$lines
    gs_release(&lasting);
    return failed ? gs_failure()[0] : 0;
}
