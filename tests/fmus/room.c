/* A heated room as an FMI 2 or FMI 3 co-simulation FMU (-DFMI=2 or 3):
 *
 *     C dT/dt = (on ? stage * Q : 0) - (T - T_ext) / R,   T_ext = T_mean - 10 K cos(2 pi time / year)
 *
 * -DGLOBAL_STATE keeps the state in a global that a new instance inherits, as old Fortran codes do.
 * -DNO_RESET refuses to reset. -DIDLE_RESET claims to, and keeps the temperature.
 *
 * With the parameter `steady` it starts in the steady state of its inputs. It ends the simulation at the time
 * `end`. Like OpenModelica's FMUs, it logs nothing while logging is off, and every step while all of it is on.
 */
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TIME, Q, T, R, C, T_START, T_MEAN, T_EXT, ENERGY, STAGE, STEPS, ON, WARM, LABEL, ZONES, SHARES, RESETS,
       STEADY, END, STOP, NAME, STATES, LOSS, COUNT };
enum { OK, WARNING, DISCARD, ERROR };

#if FMI == 2
#include "fmi2Functions.h"
typedef fmi2CallbackLogger Logger;
#define LOG(room, status, format, x) if ((room)->logs_problems) (room)->log(NULL, "room", status, "", format, x)
#else
#include "fmi3Functions.h"
typedef fmi3LogMessageCallback Logger;
#define LOG(room, status, format, x) \
    if ((room)->logs_problems) { char text[99]; snprintf(text, sizeof text, format, x); (room)->log(NULL, status, "", text); }
#endif

typedef struct {
    double v[COUNT], shares[3];
    char label[32];
    int initialised; /* the last member of the saved state */
    int logs_problems, logs_steps, may_roll_back;
    char name[101];
    Logger log;
    char ballast[1 << 16]; /* makes a leaked instance show in the process's memory */
} Room;

#define STATE_SIZE offsetof(Room, logs_problems)
static int states; /* made and not yet freed */

static void set_defaults(Room *room) {
    double defaults[COUNT] = {[R] = 0.01, [C] = 2e6, [T_START] = 293.15, [T_MEAN] = 283.15, [STAGE] = 1, [ON] = 1,
                              [END] = 1e12};
    memcpy(room->v, defaults, sizeof defaults);
    for (int i = 0; i < 3; i++) room->shares[i] = 1;
    strcpy(room->label, "room");
    room->initialised = 0;
}

static Room *create(const char *name, int logging, Logger log) {
#ifdef GLOBAL_STATE
    static Room only;
    Room *room = &only;
    if (room->log) return room;
#else
    Room *room = malloc(sizeof(Room));
#endif
    memset(room->ballast, 1, sizeof room->ballast);
    set_defaults(room);
    room->log = log;
    room->logs_problems = room->logs_steps = logging;
    room->may_roll_back = 1;
    snprintf(room->name, sizeof room->name, "%s", name);
    return room;
}

static void destroy(Room *room) {
#ifndef GLOBAL_STATE
    free(room);
#endif
}

static int reset(Room *room) {
#ifdef NO_RESET
    LOG(room, ERROR, "%s", "reset is not implemented");
    return ERROR;
#elif !defined IDLE_RESET
    double resets = room->v[RESETS];
    set_defaults(room);
    room->v[RESETS] = resets + 1;
#endif
    return OK;
}

static int update(Room *room) {
    double *v = room->v;
    v[T_EXT] = v[T_MEAN] - 10 * cos(2 * M_PI * v[TIME] / (365 * 86400.0));
    if (!room->initialised) v[T] = v[STEADY] ? v[T_EXT] + v[R] * v[ON] * v[STAGE] * v[Q] : v[T_START];
    room->initialised = 1;
    v[LOSS] = (v[T] - v[T_EXT]) / v[R];
    v[WARM] = v[T] > 293.15;
    return OK;
}

static int step(Room *room, double time, double dt, int no_rollback) {
    double *v = room->v, heat = v[ON] * v[STAGE] * v[Q];
    if (fabs(time - v[TIME]) > 1e-6) {
        LOG(room, ERROR, "expected a step from %g s", v[TIME]);
        return ERROR;
    }
    if (time + dt > v[STOP]) {
        LOG(room, ERROR, "the stop time is %g s", v[STOP]);
        return ERROR;
    }
    if (room->logs_steps) LOG(room, OK, "a step of %g s", dt);
    room->may_roll_back = !no_rollback;
    dt = fmin(dt, v[END] - time);
    if (heat < 0) {
        LOG(room, ERROR, "cannot cool with %g W", heat);
        return ERROR;
    }
    if (heat > 2e4) LOG(room, WARNING, "%g W is a lot", heat);
    double steady = v[T_EXT] + v[R] * heat;
    v[T] = steady + (v[T] - steady) * exp(-dt / (v[R] * v[C]));
    v[ENERGY] += heat * dt;
    v[STEPS] += 1;
    v[TIME] = time + dt;
    return update(room);
}

static int set(Room *room, unsigned reference, double value) {
#ifndef IDLE_RESET
    if (room->initialised && (reference == R || reference == C || reference == T_START)) {
        LOG(room, ERROR, "variable %u is fixed after initialisation", reference);
        return ERROR;
    }
#endif
    room->v[reference] = value;
    return OK;
}

#define ROOM ((Room *)c)
#define EACH for (size_t i = 0; i < n; i++)
#define ACCESSORS(get, put, Type, ...) \
    Status get(void *c, const unsigned r[], size_t n, Type x[], ##__VA_ARGS__) { EACH x[i] = r[i] == STATES ? states : ROOM->v[r[i]]; return OK; } \
    Status put(void *c, const unsigned r[], size_t n, const Type x[], ##__VA_ARGS__) { \
        EACH if (set(c, r[i], x[i])) return ERROR; \
        return OK; \
    }
#define STRINGS(get, put, ...) \
    Status get(void *c, const unsigned r[], size_t n, const char *x[], ##__VA_ARGS__) { EACH x[i] = r[i] == NAME ? ROOM->name : ROOM->label; return OK; } \
    Status put(void *c, const unsigned r[], size_t n, const char *const x[], ##__VA_ARGS__) { \
        EACH snprintf(ROOM->label, sizeof ROOM->label, "%s", x[i]); \
        return OK; \
    }
#define LOGGING(choose, Boolean) \
    Status choose(void *c, Boolean on, size_t n, const char *const categories[]) { \
        if (n == 0) ROOM->logs_problems = ROOM->logs_steps = on; \
        EACH *(strcmp(categories[i], "logEvents") ? &ROOM->logs_problems : &ROOM->logs_steps) = on; \
        return OK; \
    }
#define STATE(get, put, release, size, serialise, deserialise, Byte) \
    Status get(void *c, void **state) { states++; *state = memcpy(malloc(STATE_SIZE), c, STATE_SIZE); return OK; } \
    Status put(void *c, void *state) { memcpy(c, state, STATE_SIZE); return ROOM->may_roll_back ? OK : ERROR; } \
    Status release(void *c, void **state) { states--; free(*state); *state = NULL; return OK; } \
    Status size(void *c, void *state, size_t *n) { *n = STATE_SIZE; return OK; } \
    Status serialise(void *c, void *state, Byte bytes[], size_t n) { memcpy(bytes, state, n); return OK; } \
    Status deserialise(void *c, const Byte bytes[], size_t n, void **state) { \
        states++; \
        *state = memcpy(malloc(n), bytes, n); \
        return n == STATE_SIZE ? OK : ERROR; \
    }

#if FMI == 2
typedef fmi2Status Status;
LOGGING(fmi2SetDebugLogging, int)
STATE(fmi2GetFMUstate, fmi2SetFMUstate, fmi2FreeFMUstate, fmi2SerializedFMUstateSize, fmi2SerializeFMUstate,
      fmi2DeSerializeFMUstate, fmi2Byte)
ACCESSORS(fmi2GetReal, fmi2SetReal, double)
ACCESSORS(fmi2GetInteger, fmi2SetInteger, int)
ACCESSORS(fmi2GetBoolean, fmi2SetBoolean, int)
STRINGS(fmi2GetString, fmi2SetString)

void *fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                      const fmi2CallbackFunctions *callbacks, int visible, int logging) { return create(name, logging, callbacks->logger); }
void fmi2FreeInstance(void *c) { destroy(c); }
Status fmi2SetupExperiment(void *c, int has_tolerance, double tolerance, double start, int has_stop, double stop) {
    set(c, STOP, has_stop ? stop : INFINITY);
    return set(c, TIME, start);
}
Status fmi2EnterInitializationMode(void *c) { return OK; }
Status fmi2ExitInitializationMode(void *c) { return update(c); }
Status fmi2DoStep(void *c, double time, double dt, int no_rollback) {
    int status = step(c, time, dt, no_rollback);
    return status == OK && ROOM->v[TIME] >= ROOM->v[END] ? DISCARD : status;
}
Status fmi2GetBooleanStatus(void *c, const fmi2StatusKind kind, int *x) { *x = kind == fmi2Terminated; return OK; }
Status fmi2GetRealStatus(void *c, const fmi2StatusKind kind, double *x) {
    *x = ROOM->v[TIME];
    return kind == fmi2LastSuccessfulTime ? OK : DISCARD;
}
Status fmi2Terminate(void *c) { return OK; }
Status fmi2Reset(void *c) { return reset(c); }
#else
typedef fmi3Status Status;
LOGGING(fmi3SetDebugLogging, bool)
STATE(fmi3GetFMUState, fmi3SetFMUState, fmi3FreeFMUState, fmi3SerializedFMUStateSize, fmi3SerializeFMUState,
      fmi3DeserializeFMUState, fmi3Byte)
ACCESSORS(fmi3GetInt8, fmi3SetInt8, int8_t, size_t length)
ACCESSORS(fmi3GetFloat32, fmi3SetFloat32, float, size_t length)
ACCESSORS(fmi3GetInt32, fmi3SetInt32, int32_t, size_t length)
ACCESSORS(fmi3GetInt64, fmi3SetInt64, int64_t, size_t length)
ACCESSORS(fmi3GetBoolean, fmi3SetBoolean, bool, size_t length)
STRINGS(fmi3GetString, fmi3SetString, size_t length)

/* The arrays: zones[k] = shares[k] * T. */
Status fmi3GetFloat64(void *c, const unsigned r[], size_t n, double x[], size_t length) {
    double *end = x + length;
    EACH {
        if (r[i] != ZONES) *x++ = ROOM->v[r[i]];
        else for (int k = 0; k < 3; k++) *x++ = ROOM->shares[k] * ROOM->v[T];
    }
    return x == end ? OK : ERROR;
}
Status fmi3SetFloat64(void *c, const unsigned r[], size_t n, const double x[], size_t length) {
    const double *end = x + length;
    EACH {
        if (r[i] == SHARES) for (int k = 0; k < 3; k++) ROOM->shares[k] = *x++;
        else if (set(c, r[i], *x++)) return ERROR;
    }
    return x == end ? OK : ERROR;
}
void *fmi3InstantiateCoSimulation(fmi3String name, fmi3String token, fmi3String resources, bool visible, bool logging,
                                  bool events, bool early, const unsigned required[], size_t n, void *environment,
                                  Logger log, fmi3IntermediateUpdateCallback intermediate) { return create(name, logging, log); }
void fmi3FreeInstance(void *c) { destroy(c); }
Status fmi3EnterInitializationMode(void *c, bool has_tolerance, double tolerance, double start, bool has_stop, double stop) {
    set(c, STOP, has_stop ? stop : INFINITY);
    return set(c, TIME, start);
}
Status fmi3ExitInitializationMode(void *c) { return update(c); }
Status fmi3DoStep(void *c, double time, double dt, bool no_rollback, bool *event, bool *terminate, bool *early, double *reached) {
    int status = step(c, time, dt, no_rollback);
    *event = *early = false;
    *terminate = ROOM->v[TIME] >= ROOM->v[END];
    *reached = ROOM->v[TIME];
    return status;
}
Status fmi3Terminate(void *c) { return OK; }
Status fmi3Reset(void *c) { return reset(c); }
#endif
