#include "share/lag.h"

/* Up to this, and twice what the others took, a wait is chance. */
#define CHANCE_NS (20 * MILLISECOND)
/* A hiccup is soon forgiven. A node that lags again when it is tried is tried seldom. */
#define FIRST_MEMORY 8
#define REPEAT_MEMORY 64
#define TRIAL_MEMORY 4
#define RELAPSE_NS SECOND
#define MEMORY_MAX_NS (60 * SECOND)

void lag_init(struct lag *lag)
{
	TAILQ_INIT(&lag->waits);
}

void lag_begin(struct lag *lag, struct lag_wait *wait, uint64_t usual_ns, uint64_t now_ns)
{
	*wait = (struct lag_wait){
		.lag = lag, .since_ns = now_ns, .late_ns = now_ns + CHANCE_NS + 2 * usual_ns};
	TAILQ_INSERT_TAIL(&lag->waits, wait, link);
}

static uint64_t lateness_ns(const struct lag_wait *wait, uint64_t now_ns)
{
	return wait && now_ns > wait->late_ns ? now_ns - wait->since_ns : 0;
}

static uint64_t remembered_ns(const struct lag *lag, uint64_t now_ns)
{
	return now_ns < lag->until_ns ? lag->seen_ns : 0;
}

void lag_end(struct lag_wait *wait, uint64_t now_ns)
{
	struct lag *lag = wait->lag;
	if (!lag)
		return;
	TAILQ_REMOVE(&lag->waits, wait, link);
	wait->lag = NULL;
	uint64_t late_ns = lateness_ns(wait, now_ns);
	if (late_ns <= remembered_ns(lag, now_ns))
		return;
	if (now_ns >= lag->until_ns) {
		bool relapse = lag->until_ns && wait->since_ns < lag->until_ns + RELAPSE_NS;
		lag->memory = relapse ? REPEAT_MEMORY : FIRST_MEMORY;
	}
	lag->seen_ns = late_ns;
	lag->until_ns = now_ns + MIN(late_ns * lag->memory, MEMORY_MAX_NS);
}

/* Once forgiven, it is tried with one write at a time, lest a whole burst get stuck there. */
uint64_t lag_ns(const struct lag *lag, bool in_use, uint64_t now_ns)
{
	bool on_trial = in_use && now_ns < lag->until_ns + TRIAL_MEMORY * lag->seen_ns;
	return MAX(on_trial ? lag->seen_ns : remembered_ns(lag, now_ns),
		   lateness_ns(TAILQ_FIRST(&lag->waits), now_ns));
}
