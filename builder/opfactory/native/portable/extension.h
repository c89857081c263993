// What DeepSpeed's sources get for torch/extension.h, and for the other headers of torch's they name.
#pragma once

#ifdef __CUDACC__  // Kernels need no Python.
#include "tensor.h"
#else
#include "operators.h"
#endif

// Its code counts on these, which torch's header brings along. Without <math.h> and <stdlib.h>
// an unqualified sqrt or abs would still compile, and mean the overload for another type.
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <iostream>
#include <map>
#include <optional>
#include <thread>
#include <unordered_map>
