#include "runtime/errors.h"
