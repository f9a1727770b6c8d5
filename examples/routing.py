"""Send messages to the right desk, one inference at a time. Usage: python routing.py [EMBEDDING_MODEL]"""

import sys
import threading

import ortgen as og

one_at_a_time = threading.Semaphore(1)
router = og.Router(
    sys.argv[1] if len(sys.argv) > 1 else "Xenova/all-MiniLM-L6-v2",
    routes={
        "billing": ["I was charged twice.", "How do I get a refund?", "Where is my invoice?"],
        "support": ["The app crashes when I open it.", "I cannot log in.", "I forgot my password."],
    },
    threshold=0.35,
    admission=lambda: one_at_a_time,
)
for message in ["Please give me my money back.", "It will not accept my password.", "What do pandas eat?"]:
    decision = router.route(message)
    print(f"{decision.label or 'nobody':8} {decision.score:5.2f}  {message}")
